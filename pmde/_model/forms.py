"""Which form a sum of components takes."""

from pmde._model.additive.in_time import InTime
from pmde._model.additive.model import Additive
from pmde._model.additive.on_domain import OnDomain
from pmde._model.additive.part import Effect
from pmde._model.additive.placed import Placed
from pmde._model.evolving.effect import InSpaceTime
from pmde._model.evolving.equation import Evolution
from pmde._model.evolving.space_time import SpaceTime
from pmde._model.field.equation import DomainEquation
from pmde._model.field.sparse_rows import SparseRows
from pmde._model.model import Component, Model
from pmde._model.time.equation import StateEquation
from pmde._model.time.recursion import Recursion

_FORMS: dict[type, type[Model]] = {
    StateEquation: Recursion,
    DomainEquation: SparseRows,
    Effect: Additive,
    Evolution: SpaceTime,
}
#: The effect that `Process.at` makes of each form.
PLACED: dict[type[Model], type[Placed]] = {
    Recursion: InTime,
    SparseRows: OnDomain,
    SpaceTime: InSpaceTime,
}


def form_of(terms: tuple[Component, ...]) -> type[Model]:
    """The form that all of `terms` have."""
    form, *others = {x for term in terms for kind, x in _FORMS.items() if isinstance(term, kind)}
    if others:
        raise TypeError(
            "Only fields add to a field, only PDEs to a PDE, and only processes in time to one in "
            "time. To add others, make each an effect that reads a table, as in trend.at('year') "
            "+ field.at('region')."
        )
    return form

"""Which form a sum of components takes."""

from pmde._model.field.equation import DomainEquation
from pmde._model.field.sparse_rows import SparseRows
from pmde._model.model import Component, Model
from pmde._model.time.equation import StateEquation
from pmde._model.time.recursion import Recursion

_FORMS: dict[type[Component], type[Model]] = {StateEquation: Recursion, DomainEquation: SparseRows}


def form_of(terms: tuple[Component, ...]) -> type[Model]:
    """The form that all of `terms` have."""
    form, *others = {_FORMS[type(term)] for term in terms}
    if others:
        raise TypeError(
            "Only fields add to a field, and only processes in time to one in time. Sample one of "
            "the two with prior, and pass it to the other as offset=."
        )
    return form

"""Telling users when one process enters one model twice."""

from collections.abc import Iterable
from weakref import WeakKeyDictionary

import pymc as pm

from pmde._inputs.messages import warn
from pmde._model.model import Component

# For each model, the first variable that each term has gone into.
_FIRST: WeakKeyDictionary[pm.Model, dict[object, str]] = WeakKeyDictionary()


def note_realisation(name: str, terms: Iterable[Component], independent: bool) -> None:
    """Record a new variable of the current model, and warn unless it is meant to be separate."""
    model = pm.modelcontext(None)
    first, own = _FIRST.setdefault(model.root, {}), model.name_for(name)
    earlier = {first.setdefault(term.unscaled, own) for term in terms} - {own}
    if earlier and not independent:
        warn(
            f"{name!r} is a separate realisation from {min(earlier)!r}, though they come from one "
            "process: they share its coefficients, but not its path. For two sensors on one path, "
            "put all their rows into one observe, with a sigma for each row. If they are meant "
            "to be separate, pass independent=True."
        )

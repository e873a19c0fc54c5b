"""The order in time of a fit's observations, on which forecasts and innovations depend."""

from pmde._model.additive.axis import OneAxis
from pmde._model.model import Model
from pmde._model.time.recursion import Recursion
from pmde._model.time.rows import Rows


def rows_in_time(model: Model) -> Rows | None:
    """The rows of a process in time, or of a sum along one time axis; None for any other model."""
    if isinstance(model.form, Recursion):
        return model.form.problem.plan.rows
    axis = OneAxis.of(model.sites.parts)
    return None if axis is None else axis.first.problem.rows[axis.first.rows]

"""What the plot of a posterior shows."""

import numpy as np
import pandas as pd

from pmde._inputs.arrays import as_pandas, is_symbolic, shape_of
from pmde._inputs.draws import Draws
from pmde._inputs.types import Data, Likelihood
from pmde._inputs.values import read_value
from pmde._model.model import Figure, Request
from pmde._observations.observations import Observations
from pmde._posterior.replicates import ask


def _repeated(name: str, raw: Data, again: np.ndarray) -> Data:
    """An argument at the rows `again`, if it has one value for each row that they repeat."""
    rows = again.max() + 1
    if isinstance(raw := as_pandas(raw), pd.DataFrame):
        return raw.iloc[again] if len(raw) == rows else raw
    if raw is None or callable(raw) or not shape_of(raw):
        return raw
    value = read_value(name, raw, missing=True)
    return value.take(0, again) if value.shape[0] == rows else raw


def compose(
    name: str,
    observations: Observations,
    request: Request,
    pred_noise: Data | Likelihood,
    offset: Data,
    draws: Draws,
    show: bool,
) -> Figure:
    """The prediction, and the readings less their fitted offset unless the plot has one."""
    model, y = observations.model, observations.y
    request, again = model.for_plot(request)
    if again is not None:
        request = request._replace(inputs=_repeated("inputs", request.inputs, again))
        offset, pred_noise = (
            _repeated("offset", offset, again),
            _repeated("pred_noise", pred_noise, again),
        )
    prediction = ask(observations, request, pred_noise, offset)
    moments, chosen = prediction.moments(draws, show), model.pick(request.component)
    if request.component is not None:
        name = model.terms[chosen[0]].name or f"{name}, component {request.component}"
    if request.states or len(chosen) < len(model.terms):
        return Figure(moments, None, False, name, None)
    on_scale = observations.is_on_scale(draws)
    if on_scale and not (is_symbolic(prediction.offset) or prediction.offset.any()):
        offsets = draws.evaluate([observations.offset], model.frame.units, show=False)
        y = y - sum(x for (x,) in offsets) / draws.size
    data = model.own_rows(Request()).wrap(y, {})
    return Figure(moments, data, on_scale or pred_noise is not False, name, None)

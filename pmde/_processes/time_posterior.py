"""A process in time, conditioned on readings."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmde._inputs.arrays import as_pandas, shape_of
from pmde._inputs.clock import read_times
from pmde._inputs.types import Data
from pmde._inputs.values import read_value
from pmde._processes import checks, plots
from pmde._processes.draws import Draws
from pmde._processes.fit import Fit
from pmde._processes.laplace.posterior import LaplacePosterior
from pmde._processes.posterior import NO_UNITS, Posterior
from pmde._processes.prediction import Prediction
from pmde._processes.problem import pick_component
from pmde._processes.query import NO_NOISY_STATES, Query


def _repeated(name: str, raw: Data | None, rows: int, again: np.ndarray) -> Data | None:
    """An argument at the rows `again`, if it has one value for each of `rows`."""
    if isinstance(raw := as_pandas(raw), pd.DataFrame):
        return raw.iloc[again] if len(raw) == rows else raw
    if raw is None or callable(raw) or not shape_of(raw):
        return raw
    value = read_value(name, raw, missing=True)
    return value.take(0, again) if value.shape[0] == rows else raw


class TimePosterior(Posterior):
    """A `Posterior` in time, where every method is linear in the number of rows."""

    def __init__(self, name: str, fit: Fit) -> None:
        super().__init__(name, fit.readings.offset)
        self._fit = fit

    def _evidence(self, draws: Draws, show: bool) -> Iterator[float]:
        fit, layout = self._fit, self._fit.problem.layout()
        return (fit.solve(layout, case)[0][1] for case in fit.cases(draws, show=show))

    def _query(self, at: Any, *options: Any) -> Prediction:
        return Query.read(self._fit, at, *options[:6])

    def _leave_one_out(self, draws: Draws, show: bool, rng: Any = None) -> dict[str, np.ndarray]:
        return checks.normal_terms(*checks.leave_one_out(self._fit, draws, show))

    def _by_unit(self, draws: Draws, show: bool) -> tuple[np.ndarray, pd.Index]:
        fit, units, layout = self._fit, self._fit.problem.rows.units, self._fit.problem.layout()
        if units.labels is None:
            raise ValueError(NO_UNITS)
        parts = [fit.by_unit(layout, case) for case in fit.cases(draws, show=show)]
        return np.array(parts)[:, units.used], units.labels[units.used]

    def _entries(self) -> dict[str, np.ndarray]:
        return checks.entry_labels(self._fit)

    def one_step_ahead(self, idata: Any = None, *, progressbar: bool = True) -> xr.DataArray:
        """log p(yᵢ | the unit's earlier y, parameters), shaped like `y` for each draw.

        Within a row, each output is also given those before it. An entry is NaN if it is missing
        or goes to pin a diffuse state. With a proper start, they sum to the marginal likelihood.
        """
        draws = Draws(idata)
        return self._like_y(
            checks.log_density(*checks.one_step(self._fit, draws, progressbar)), draws
        )

    def innovations(self, idata: Any = None, *, progressbar: bool = True) -> xr.DataArray:
        """The errors of the `one_step_ahead` predictions, in their standard deviations.

        They are independent standard normals if the model is right.
        """
        draws = Draws(idata)
        return self._like_y(checks.one_step(self._fit, draws, progressbar)[0], draws)

    def plot_innovations(
        self, idata: Any = None, *, ax: Any = None, progressbar: bool = True
    ) -> Any:
        """Plot the posterior mean `innovations` against time, lag and normal quantiles.

        Returns the axes, three for each output; `ax` may supply them.
        """
        z, rows = self.innovations(idata, progressbar=progressbar), self._fit.problem.rows
        z = z.mean([dim for dim in ("chain", "draw") if dim in z.dims], skipna=False)
        return plots.plot_innovations(z, rows.order(), rows.codes, rows.clock.time_unit, ax)

    def plot(
        self,
        at: Any = None,
        idata: Any = None,
        *,
        ax: Any = None,
        states: bool = False,
        component: str | int | None = None,
        pred_noise: Any = False,
        offset: Any = 0,
        inputs: Any = None,
        unit: Any = None,
        progressbar: bool = True,
    ) -> Any:
        """Plot the mean, bands of one and two standard deviations, and the data.

        There is a panel for each unit and each output or state. `unit` may list some units; with
        `at`, each is drawn at those times. Without `offset`, the data are drawn less their fitted
        offset. Readings on another scale than the output, such as counts, are drawn only with
        `pred_noise`. Returns the axes, which `ax` may supply; the rest is as for `predict`.
        """
        fit, draws, rows = self._fit, Draws(idata), self._fit.problem.rows
        if at is not None and rows.units.labels is not None:
            codes = np.unique(rows.codes) if unit is None else rows.pick(unit)
            if len(np.unique(codes)) == len(codes) > 1 or unit is None:
                at = read_times("at", at)
                again = np.tile(np.arange(len(at)), len(codes))
                inputs, offset, pred_noise = (
                    _repeated(name, x, len(at), again)
                    for name, x in [
                        ("inputs", inputs),
                        ("offset", offset),
                        ("pred_noise", pred_noise),
                    ]
                )
                at, unit = at[again], rows.units.labels[codes].repeat(len(at))
        query = self._query(at, states, component, pred_noise, offset, inputs, unit)
        prediction, data = query.moments(draws, progressbar), None
        if not states and (component is None or len(fit.problem.names) == 1):
            y = self._data(
                fit.readings.y, fit.readings.offset, offset, pred_noise, draws, rows.units
            )
            data = None if y is None else self._like_y(y, Draws(None))
        label = self._name
        if component is not None:
            name = fit.problem.names[pick_component(fit.problem.names, component)[0]]
            label = name or f"{label}, component {component}"
        return plots.plot_fit(prediction, data, label, rows.clock.time_unit, ax)

    def _like_y(self, array: np.ndarray, draws: Draws) -> xr.DataArray:
        return Query.read(self._fit, None).wrap(array, draws.coords).rename(self._name)


class LaplaceTimePosterior(LaplacePosterior, TimePosterior):
    """A `Posterior` in time under a likelihood."""

    def _query(self, at: Any, *options: Any) -> Prediction:
        states, component, pred_noise, offset, inputs, unit = options[:6]
        if pred_noise is not False and states:
            raise ValueError(NO_NOISY_STATES)
        latent = Query.read(self._fit, at, states, component, False, offset, inputs, unit)
        return self._add_noise(
            latent, pred_noise, at is None and len(latent.index) == len(latent.fit.kept)
        )

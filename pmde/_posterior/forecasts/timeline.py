"""The times of a fit, and where each of its rows goes in a table of forecasts."""

from math import ceil

import numpy as np
import pandas as pd
import xarray as xr

from pmde._inputs.arrays import list_rows
from pmde._inputs.clock import read_times
from pmde._inputs.coordinates import plain_labels
from pmde._inputs.limits import MOST_RESULTS, check_size
from pmde._inputs.types import Data
from pmde._model.model import Model
from pmde._posterior.in_time import rows_in_time


class Timeline:
    """A *step* is a position among the distinct times of all the units."""

    def __init__(self, model: Model) -> None:
        if (rows := rows_in_time(model)) is None:
            raise ValueError(
                "backtest needs a process in time, or a sum of regressions and of effects in time "
                "that share one column and one by. To score this model, use "
                "compute_log_likelihood with groups=."
            )
        self._rows = rows
        #: Each row's step.
        self._times, firsts, self.steps = np.unique(rows.times, True, True)
        #: Each step's time, as X has it.
        self.labels = rows.labels[firsts]

    def last_fifth(self, is_read: np.ndarray) -> np.ndarray:
        """Of the steps up to the last of the rows that `is_read` marks, less that one itself."""
        last = self.steps[is_read].max(initial=0)
        return np.arange(max(0, last - max(1, ceil((last + 1) / 5) - 1)), last)

    def read_origins(self, raw: Data) -> np.ndarray:
        """The steps of some values of X, each once."""
        labels = read_times("origins", raw)
        times = self._rows.clock.measure("origins", labels)
        steps = pd.Index(self._times).get_indexer(times, "nearest")
        rounding = 1e-6 * np.diff(self._times).min(initial=1)
        if (is_unknown := abs(self._times[steps] - times) > rounding).any():
            raise ValueError(
                f"origins has {labels[is_unknown][0]} in {list_rows(is_unknown)}, which is not a "
                f"time of the fit. Give values of X, which run from {self.labels[0]} to "
                f"{self.labels[-1]}; the nearest is {self.labels[steps[is_unknown][0]]}."
            )
        return pd.unique(steps)

    def ahead(self, origin: int, horizon: int) -> np.ndarray:
        """The rows at the `horizon` steps that follow an origin."""
        return np.flatnonzero((self.steps > origin) & (self.steps <= origin + horizon))

    def cells(self, origins: np.ndarray, horizon: int) -> xr.DataArray:
        """The row that is forecast at each origin, horizon, unit and repeat, or −1."""
        rows = self._rows
        used, units = np.unique(rows.codes, return_inverse=True)
        repeats = pd.Series(units).groupby([self.steps, units]).cumcount().to_numpy()
        shape = len(origins), horizon, len(used), repeats.max() + 1
        remedy = "Give fewer origins, or a shorter horizon."
        check_size("The backtest", np.prod(shape, dtype=float), "cells", MOST_RESULTS // 10, remedy)
        cells = np.full(shape, -1)
        for own, origin in zip(cells, origins, strict=True):
            ahead = self.ahead(origin, horizon)
            own[self.steps[ahead] - origin - 1, units[ahead], repeats[ahead]] = ahead
        horizons = np.arange(1, horizon + 1)
        times = pd.Series(plain_labels(self.labels)).reindex((origins[:, None] + horizons).ravel())
        coords = {
            "origin": self.labels[origins],
            "horizon": horizons,
            "time": (("origin", "horizon"), times.to_numpy().reshape(shape[:2])),
        }
        found = xr.DataArray(cells, coords, ["origin", "horizon", "unit", "repeat"])
        found = found if shape[3] > 1 else found.squeeze("repeat")
        if rows.units.labels is None:
            return found.squeeze("unit")
        return found.assign_coords(unit=plain_labels(rows.units.labels[used]))

"""Forecasts from past origins, by parameters and states that have not seen what followed."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np
import xarray as xr
from pytensor.graph.traversal import ancestors

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.coordinates import plain_labels
from pmde._inputs.draws import Draws, is_random
from pmde._inputs.models import check_count
from pmde._inputs.types import Data, Seed
from pmde._model.arguments import Request
from pmde._observations.joint import JointLaplace
from pmde._observations.non_gaussian import NonGaussian
from pmde._observations.observations import Observations
from pmde._observations.paths.observations import OnPath
from pmde._posterior.checks.omission import REMEDY, FlatDirections
from pmde._posterior.checks.one_step import OneStep
from pmde._posterior.forecasts.forecasting import FEWEST, Evidences, Forecast, Forecaster, Past
from pmde._posterior.forecasts.joint_forecasting import JointForecaster
from pmde._posterior.forecasts.path_forecasting import PathForecaster
from pmde._posterior.forecasts.refitting import Refitter
from pmde._posterior.forecasts.scoring import ThroughJointLikelihood, ThroughLikelihood
from pmde._posterior.forecasts.timeline import Timeline
from pmde._posterior.mixtures.statistics import Statistics
from pmde._posterior.replicates import ask
from pmde._running.progress import progress


def _has_parameters(observations: Observations) -> bool:
    return any(map(is_random, ancestors(filter(is_symbolic, observations.parameters))))


class Backtest:
    """With no `refitter`, the parameters are given, and nothing is known of how they were found."""

    def __init__(
        self,
        observations: Observations,
        refitter: Refitter | None,
        origins: Data | None,
        horizon: int,
        statistics: Statistics,
        seed: Seed,
    ) -> None:
        self._observations = observations
        self._refitter = refitter if _has_parameters(observations) else None
        self._timeline = Timeline(observations.model)
        self._horizon = check_count("horizon", horizon, 1)
        self._statistics = statistics
        self._rng = np.random.default_rng(seed)
        self._origins = self._read_origins(origins)
        self._cells = self._timeline.cells(self._origins, self._horizon)
        self._whole = Past(len(self._timeline.labels) - 1, observations)
        likelihood: ThroughLikelihood | None = None
        one_step = None
        kind = Forecaster
        if isinstance(observations, JointLaplace):
            likelihood = ThroughJointLikelihood(observations, self._rng)
            kind = JointForecaster
        elif isinstance(observations, NonGaussian):
            likelihood = ThroughLikelihood(observations, self._rng)
        elif self._refitter is not None and not isinstance(observations, OnPath):
            one_step = OneStep(observations)
        if isinstance(observations, OnPath):
            kind = PathForecaster
        ends = [*self._origins.tolist(), self._whole.origin]
        evidences = partial(Evidences, one_step, self._timeline.steps, ends)
        query = ask(observations, Request(), likelihood is None, None).with_mean(True)
        self._forecaster = partial(kind, query, likelihood, evidences, statistics, self._rng)

    def _is_later(self, origin: int) -> np.ndarray:
        return (self._timeline.steps > origin)[:, None]

    def _past(self, origin: int) -> Past:
        return Past(origin, self._observations.without(self._is_later(origin)))

    def _read_origins(self, raw: Data | None) -> np.ndarray:
        """By default, those of the last fifth at which the model is determined."""
        timeline = self._timeline
        is_read = self._observations.present.any(axis=1)
        origins = timeline.last_fifth(is_read) if raw is None else timeline.read_origins(raw)
        if not (origins < len(timeline.labels) - 1).any():
            raise ValueError(
                "No time of the fit follows the origins, so there is nothing to score. Give "
                "earlier origins; to forecast beyond the data, use predict."
            )
        flat = FlatDirections(self._observations)
        steps = range(len(timeline.labels))
        first = bisect_left(steps, True, key=lambda x: flat.are_determined(self._is_later(x)))
        first = max(first, int(timeline.steps[is_read].min()))
        if raw is None and origins.max() >= first:
            return origins[origins >= first]
        if origins.min() < first:
            raise ValueError(
                f"The origin {timeline.labels[origins.min()]} comes before the data determine the "
                "model: a diffuse start or a coefficient with an improper prior needs later "
                f"observations. Give origins from {timeline.labels[min(first, steps[-1])]} on, or "
                f"{REMEDY}."
            )
        return origins

    @contextmanager
    def _at(self, origin: int, what: str) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            error.args = (f"{what} at the origin {self._timeline.labels[origin]} failed: {error}",)
            raise

    def _forecast(self, forecaster: Forecaster, origin: int) -> Forecast | None:
        with self._at(origin, "The forecast"):
            return forecaster(self._past(origin), self._timeline.ahead(origin, self._horizon))

    def _refit(self, origin: int) -> Forecaster:
        assert self._refitter is not None
        with self._at(origin, "The refit"):
            past = self._past(origin)
            return self._forecaster(self._refitter(past.observations, self._rng), past)

    def _given(self, draws: Draws) -> Forecaster | None:
        """One from the user's draws, unless they are too few to be reweighed."""
        if self._refitter is not None:
            return self._forecaster(draws, self._whole) if draws.size >= FEWEST else None
        if draws.size > 1 and _has_parameters(self._observations):
            raise ValueError(
                "This Posterior is from condition, so it cannot tell which data the draws were "
                "fitted to, and cannot fit the model again. Call backtest on what observe returns. "
                "To hold the parameters fixed, pass one value for each, as a dict."
            )
        return self._forecaster(draws, None)

    def _forecasts(
        self, draws: Draws, origins: list[int], show: bool
    ) -> Iterator[tuple[int, Forecast, bool]]:
        """Each of some increasing origins, its forecast, and whether that comes from a refit.

        The user's draws serve backward from the last origin until their weights fail. Refits then
        serve forward from the first, since weights hold best on the way to a narrower posterior.
        """
        given = self._given(draws)
        refitted = None
        left = deque(origins)
        for _ in progress(origins, "Forecasting", show):
            if given is not None and (forecast := self._forecast(given, left[-1])):
                yield left.pop(), forecast, False
                continue
            given = None
            origin = left.popleft()
            forecast = None if refitted is None else self._forecast(refitted, origin)
            if forecast is None:
                refitted = self._refit(origin)
                forecast = self._forecast(refitted, origin)
            assert forecast is not None
            yield origin, forecast, True

    def run(self, draws: Draws, show: bool) -> xr.Dataset:
        """`Posterior.backtest`."""
        timeline = self._timeline
        y = self._observations.y
        origins = self._origins
        cells = self._cells
        values: dict[str, np.ndarray] = {}
        is_refitted = np.zeros(len(origins), bool)
        followed = sorted(origins[origins < self._whole.origin].tolist())
        for origin, forecast, is_refitted_here in self._forecasts(draws, followed, show):
            (i,) = np.flatnonzero(origins == origin)
            rows = timeline.ahead(origin, self._horizon)
            has_row = cells.values[i] >= 0
            order = np.searchsorted(rows, cells.values[i][has_row])
            for name, x in forecast.items():
                if name not in values:
                    values[name] = np.full((*x.shape[:-2], *cells.shape, y.shape[1]), np.nan)
                own = np.moveaxis(values[name], x.ndim - 2, 0)[i]
                own[..., has_row, :] = x[..., order, :]
            is_refitted[i] = is_refitted_here
        dims = "quantile", *cells.dims, "output"
        variables = {name: (dims[-x.ndim :], x) for name, x in values.items()}
        result = xr.Dataset(variables, cells.coords).assign_coords(refitted=("origin", is_refitted))
        if self._statistics.levels is not None:
            result = result.assign_coords(quantile=self._statistics.levels)
        if y.shape[1] == 1:
            return result.squeeze("output")
        if isinstance(self._observations, JointLaplace):
            result["log_density"] = result["log_density"].isel(output=0)
            return result.assign_coords(self._observations.family.labels)
        return result.assign_coords(output=plain_labels(self._observations.model.outputs))

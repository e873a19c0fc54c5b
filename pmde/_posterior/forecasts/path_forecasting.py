"""Forecasts of a nonlinear equation with noise, which are not normal.

Their moments come from paths. An observation's density is the evidence of the past with it, over
that of the past alone.
"""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from pmde._approximate.importance import systematic
from pmde._model.time.targets import Extension
from pmde._observations.observations import Case, Observations
from pmde._observations.paths.observations import one_in_each_unit
from pmde._posterior.forecasts.forecasting import Estimate, Forecaster, Past
from pmde._posterior.prediction import mirrored

PATHS = 2000  # at each draw, from the same normals, so that their moments are smooth in the draw
OBSERVED_PATHS = 8000  # over all draws, for a likelihood, a transform or quantiles
SOURCES = 500  # the draws behind those


class PathForecaster(Forecaster):
    """Its query is at all the rows of the fit."""

    def _targets(self, own: tuple[np.ndarray, ...], rows: np.ndarray) -> Extension:
        targets = cast(Extension, self._query.targets.at(own))
        return replace(targets, index=targets.index[rows])

    def _at_rows(self, table: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.broadcast_to(table, self._query.targets.shape)[rows]

    def _moments(
        self, rows: np.ndarray, case: Case, offset: np.ndarray, noise: np.ndarray, *own: np.ndarray
    ) -> list[np.ndarray]:
        factor = case.factor.corrected()
        targets = self._targets(own, rows)
        mean, variance = factor.moments(targets)
        if (is_drawn := np.isnan(mean)).any():
            paths = factor.draw(targets, partial(mirrored, np.random.default_rng(0)), PATHS).values
            mean = np.where(is_drawn, paths.mean(axis=0), mean)
            variance = np.where(is_drawn, paths.var(axis=0), variance)
        variance = variance + self._at_rows(noise, rows) ** 2
        return [
            mean + self._at_rows(offset, rows),
            np.log(np.maximum(variance, np.finfo(float).tiny)),
        ]

    def _by_unit(self, observations: Observations, index: list[int]) -> np.ndarray:
        return np.array(
            list(observations.each(observations.by_unit, self._draws, False, (), index))
        )

    def _densities(self, past: Past, rows: np.ndarray, index: list[int]) -> np.ndarray:
        """As (draws, rows, observations in a row), with 0 where there is none."""
        whole = self._query.observations
        codes = whole.model.codes
        is_asked = np.zeros_like(whole.present)
        is_asked[rows] = whole.present[rows]
        before = self._by_unit(past.observations, index)
        found = np.zeros((len(index), len(rows), is_asked.shape[1]))
        for added in one_in_each_unit(is_asked, codes):
            after = self._by_unit(whole.without(~(past.observations.present | added)), index)
            found[:, added[rows]] = (after - before)[:, codes[np.nonzero(added)[0]]]
        return found

    def _solve(self, past: Past, rows: np.ndarray, index: list[int]) -> np.ndarray:
        question = partial(self._moments, rows)
        each = past.observations.each(question, self._draws, False, self._extras, index)
        means, log_variances = np.array(list(each)).swapaxes(0, 1)
        densities = np.broadcast_to(self._densities(past, rows, index), means.shape)
        return np.stack([means, log_variances, densities], axis=1)

    def _scored(self, densities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        observations = self._query.observations
        own = densities[..., : observations.present.shape[1]]
        return np.where(np.isnan(observations.y[rows]), np.nan, own)

    def _replicates(
        self, past: Past, rows: np.ndarray, estimate: Estimate, weights: np.ndarray
    ) -> np.ndarray | None:
        likelihood = self._likelihood
        if likelihood is None and self._statistics.are_plain:
            return None
        rng = self._rng
        sources, counts = np.unique(systematic(weights, SOURCES, rng), return_counts=True)
        sizes = iter(counts * (OBSERVED_PATHS // SOURCES))

        def draw(case: Case, offset: np.ndarray, noise: np.ndarray, *own: np.ndarray) -> np.ndarray:
            targets = self._targets(own, rows)
            paths = case.factor.corrected().draw(targets, partial(mirrored, rng), next(sizes))
            f = paths.values + self._at_rows(offset, rows)
            if likelihood is None:
                return rng.normal(f, self._at_rows(noise, rows))
            return likelihood.observe(case.own, rows, f)

        index = self._distinct.index[sources].tolist()
        each = past.observations.each(draw, self._draws, False, self._extras, index)
        return np.concatenate(list(each))

"""The forecast from one origin, with draws that are reweighed to have seen only its past.

A draw's weight is its evidence given the data up to the origin, over its evidence given the data
that it was fitted to. Weights and forecasts are interpolated from pivots if that proves accurate.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special

from pmde._approximate.importance import Weights, effective
from pmde._inputs.draws import Draws
from pmde._inputs.types import Tensor
from pmde._observations.gaussian import log_density
from pmde._observations.observations import Case, Observations
from pmde._posterior.checks.one_step import OneStep
from pmde._posterior.forecasts.scoring import ThroughLikelihood
from pmde._posterior.mixtures.marginals import NormalMarginals
from pmde._posterior.mixtures.mixture import MarginalMixture
from pmde._posterior.mixtures.pivots import SIZES, DistinctDraws, Pivots, Refinement
from pmde._posterior.mixtures.statistics import Statistics
from pmde._posterior.prediction import Prediction

# The root mean square of the change between two sets of pivots, at which the finer one is taken:
RATIO_TOLERANCE = 0.05  # of a draw's log weight
TOLERANCE = 0.02  # of a draw's forecast, as a share of its sd

MOST_ERROR = 0.015  # the standard error that the weights may leave, as a share of the sd
MOST_HELD = 10**7  # draws × forecast values at a time
FEWEST = 100  # draws that the weights must be worth
ENOUGH = 0.7  # weights that keep this share of the draws' worth could not be bettered by a refit

#: Arrays by name, whose last axes are (rows, outputs).
type Forecast = dict[str, np.ndarray]


class Past(NamedTuple):
    """The observations up to the step `origin`."""

    origin: int
    observations: Observations


class Estimate(NamedTuple):
    """What each distinct draw says of the forecast, as (draws, rows, outputs)."""

    means: np.ndarray
    variances: np.ndarray
    log_densities: np.ndarray
    #: The sds, or for several predictors each row's root of their covariance.
    scales: np.ndarray

    def mixture(self, weights: np.ndarray) -> MarginalMixture:
        """That of the normal forecasts. Under a likelihood, these are of the outputs."""
        moments = (x.reshape(len(weights), -1) for x in (self.means, self.variances))
        return MarginalMixture(NormalMarginals(*moments), weights)

    def log_density(self, weights: np.ndarray) -> np.ndarray:
        """That of each observation, mixed over the draws."""
        return special.logsumexp(self.log_densities + np.log(weights)[:, None, None], axis=0)

    def error(self, weights: np.ndarray) -> float:
        """The largest standard error of a mean or an sd, as a share of the sd."""
        mixture = self.mixture(weights)
        mean, sd = mixture.moments
        z = (mixture.parts.mean - mean) / sd
        influences = np.array([z, (z**2 + mixture.parts.variance / sd**2 - 1) / 2])
        variances = np.tensordot(weights**2, np.nan_to_num(influences) ** 2, (0, 1))
        return float(np.sqrt(variances.max(initial=0)))


def is_settled(weights: np.ndarray, coarse: np.ndarray, fine: np.ndarray) -> bool:
    """For two interpolations of what `Forecaster._solve` gives."""
    mean, log_variance, *others = np.tensordot(weights, fine, 1)
    variance = np.exp(log_variance) + np.tensordot(weights, (fine[:, 0] - mean) ** 2, 1)
    # An outlier's log density is the most sensitive, and needs the fewest digits.
    scales = [np.sqrt(variance), np.full(mean.shape, 2.0), *(2 + abs(x) for x in others)]
    gaps = np.sqrt(np.tensordot(weights, (fine - coarse) ** 2, 1))
    return not (gaps > TOLERANCE * np.array(scales)).any()


class Evidences:
    """The log evidence of the past of an origin, at some draws, plus a term that all origins share.

    With Gaussian errors, one pass of the filter gives that for all the `origins`.
    """

    def __init__(
        self, one_step: OneStep | None, steps: np.ndarray, origins: Sequence[int], draws: Draws
    ) -> None:
        self._one_step = one_step
        self._steps = steps
        self._origins = list(origins)
        self._draws = draws
        self._known: dict[int, dict[int, float]] = {origin: {} for origin in origins}

    def _filter(self, one_step: OneStep, index: list[int]) -> None:
        for i, terms in zip(index, one_step.each(self._draws, False, index), strict=True):
            by_step = np.bincount(self._steps, np.nansum(log_density(*terms), axis=1))
            for origin, total in zip(self._origins, by_step.cumsum()[self._origins], strict=True):
                self._known[origin][i] = total

    def __call__(self, past: Past, index: list[int]) -> np.ndarray:
        """At the draws `index`."""
        origin, observations = past
        known = self._known[origin]
        new = [i for i in index if i not in known]
        if new and self._one_step is not None:
            self._filter(self._one_step, new)
        elif new:
            answers = observations.answers(
                lambda case, _: [observations.log_density(case)], self._draws, False, (), new
            )
            known.update((i, float(x)) for i, (x,) in zip(new, answers, strict=True))
        return np.array([known[i] for i in index])


class Forecaster:
    """Forecasts by `query`, from some `draws` that were fitted to what `seen` holds.

    If that is None, the draws are taken as they are.
    """

    def __init__(
        self,
        query: Prediction,
        likelihood: ThroughLikelihood | None,
        evidences: Callable[[Draws], Evidences],
        statistics: Statistics,
        rng: np.random.Generator,
        draws: Draws,
        seen: Past | None,
    ) -> None:
        observations = query.observations
        units = observations.model.frame.units
        self._query = query
        self._extras = query.extras
        self._likelihood = likelihood
        self._statistics = statistics
        self._rng = rng
        self._draws = draws = draws.remembering()
        self._seen = seen
        self._evidences = evidences(draws)
        self._distinct = DistinctDraws.of(draws, [*observations.parameters, *self._extras], units)
        pivots = Pivots(self._distinct, SIZES[-1])
        self._refine_ratios = Refinement(self._distinct, pivots)
        self._refine_forecasts = Refinement(self._distinct, pivots)
        self._own = draws.evaluator(observations.split(observations.parameters)[0], units)
        #: The number of independent draws that these are worth, and that weights must be.
        self._worth = effective(self._distinct.weights)
        self._least = min(FEWEST, ENOUGH * self._worth)

    def _weights(self, past: Past, seen: Past) -> np.ndarray | None:
        """Those of the distinct draws, Pareto-smoothed; None if they cannot be trusted."""
        counts = self._distinct.counts

        def solve(index: list[int]) -> np.ndarray:
            return self._evidences(past, index) - self._evidences(seen, index)

        def have_settled(coarse: np.ndarray, fine: np.ndarray) -> bool:
            both = special.softmax(np.log(counts) + np.array([coarse, fine]), axis=1)
            is_hopeless = max(map(effective, both)) < self._least / 4
            return is_hopeless or both.mean(axis=0) @ (fine - coarse) ** 2 <= RATIO_TOLERANCE**2

        smoothed = Weights.of(self._refine_ratios(solve, have_settled).repeat(counts))
        weights = np.add.reduceat(smoothed.weights, np.cumsum(counts) - counts)
        return weights if smoothed.hold(0) and effective(weights) >= self._least else None

    def _solve(self, past: Past, rows: np.ndarray, index: list[int]) -> np.ndarray:
        """For some draws, what is smooth in the parameters, as (draws, kinds, rows, outputs).

        The kinds are the mean, the log variance and, under a likelihood, the log density.
        """
        query = replace(self._query, observations=past.observations)

        def question(case: Case, *others: Tensor) -> list[Tensor]:
            return [x[rows] for x in query.marginal(case, *others)[:2]]

        def each() -> Iterator[list[np.ndarray]]:
            answers = past.observations.answers(question, self._draws, False, self._extras, index)
            for i, (mean, variance) in zip(index, answers, strict=True):
                kinds = [mean, np.log(np.maximum(variance, np.finfo(float).tiny))]
                if (likelihood := self._likelihood) is not None:
                    kinds.append(likelihood.log_density(self._own(i), rows, mean, variance**0.5))
                yield kinds

        return np.array(list(each()))

    def _estimate(self, past: Past, rows: np.ndarray, weights: np.ndarray) -> Estimate:
        solve = partial(self._solve, past, rows)
        values = self._refine_forecasts(solve, partial(is_settled, weights))
        means, log_variances, *scored = values.swapaxes(0, 1)
        variances = np.exp(log_variances)
        y = self._query.observations.y[rows]
        (densities,) = scored or [log_density((y - means) / np.sqrt(variances), 1 / variances)]
        return Estimate(means, variances, self._scored(densities, rows), np.sqrt(variances))

    def _scored(self, densities: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The `densities`, with NaN where some `rows` have no observation."""
        return np.where(np.isnan(self._query.observations.y[rows]), np.nan, densities)

    def _replicates(
        self, past: Past, rows: np.ndarray, estimate: Estimate, weights: np.ndarray
    ) -> np.ndarray | None:
        """New observations, as (draws, rows, outputs); None if the `estimate` has all they tell."""
        if self._likelihood is None:
            return None
        index = self._distinct.index
        return self._likelihood.replicates(
            lambda i: self._own(index[i]), rows, estimate.means, estimate.scales, weights
        )

    def _forecast(self, past: Past, rows: np.ndarray, weights: np.ndarray) -> Forecast | None:
        estimate = self._estimate(past, rows, weights)
        if effective(weights) < ENOUGH * self._worth and estimate.error(weights) > MOST_ERROR:
            return None
        new = self._replicates(past, rows, estimate, weights)
        if new is None:
            results = self._statistics.of_mixture(estimate.mixture(weights))
        else:
            results = self._statistics.of_draws(new.reshape(len(new), -1))
        forecast = {name: x.reshape(*x.shape[:-1], len(rows), -1) for name, x in results.items()}
        forecast["observed"] = self._statistics.apply(self._query.observations.y[rows])
        forecast["log_density"] = estimate.log_density(weights)
        return forecast

    @np.errstate(all="ignore")
    def __call__(self, past: Past, rows: np.ndarray) -> Forecast | None:
        """The forecast of some `rows`; None if a refit would do clearly better."""
        weights: np.ndarray | None = self._distinct.weights
        if self._seen is not None and self._seen.origin != past.origin:
            weights = self._weights(past, self._seen)
        if weights is None:
            return None
        depth = max(len(weights), 1 if self._likelihood is None else self._likelihood.draws)
        size = max(1, MOST_HELD // (depth * past.observations.y.shape[1]))
        parts = []
        for first in range(0, len(rows), size):
            if (part := self._forecast(past, rows[first : first + size], weights)) is None:
                return None
            parts.append(part)
        return {name: np.concatenate([x[name] for x in parts], axis=-2) for name in parts[0]}

"""What `predict` reports: the moments of a transform, its quantiles, and its chance to be high."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Self

import numba
import numpy as np

from pmde._inputs.arrays import is_symbolic, to_floats
from pmde._inputs.types import Data
from pmde._posterior.mixtures.marginals import Transform, blocks, finite_moments
from pmde._posterior.mixtures.mixture import MarginalMixture
from pmde._running.threads import one_blas_thread

#: Arrays by name, whose last axis runs over the entries.
type Results = dict[str, np.ndarray]

PROBES = 33  # the points of each entry's bulk at which a transform is checked
_EXAMPLE = "such as np.exp or scipy.special.expit"


def _read_levels(raw: Data) -> np.ndarray:
    levels = np.atleast_1d(to_floats("quantiles", raw))
    if levels.ndim > 1 or not levels.size or not ((levels > 0) & (levels < 1)).all():
        raise ValueError(
            f"quantiles is {raw!r}. List probabilities strictly between 0 and 1, such as "
            "[0.05, 0.95]."
        )
    return levels


def _read_threshold(raw: Data) -> float:
    threshold = to_floats("above", raw)
    if threshold.ndim or isinstance(raw, bool):
        raise ValueError(
            "above must be one number, on the scale of transform(f). For several thresholds, call "
            "predict for each."
        )
    return float(threshold)


@dataclass(frozen=True, eq=False)
class Statistics:
    """The arguments `transform`, `quantiles` and `above`."""

    transform: Transform | None = None
    levels: np.ndarray | None = None
    threshold: float | None = None

    @classmethod
    def read(cls, transform: Transform | None, quantiles: Data | None, above: Data | None) -> Self:
        """Check the arguments, as far as that can be done without the distribution."""
        if not (transform is None or callable(transform)):
            raise TypeError(f"transform is {transform!r}. Pass a NumPy function, {_EXAMPLE}.")
        levels = None if quantiles is None else _read_levels(quantiles)
        return cls(transform, levels, None if above is None else _read_threshold(above))

    @property
    def are_plain(self) -> bool:
        """Whether they are just the mean and the sd of f."""
        return self.transform is None and self.levels is None and self.threshold is None

    def apply(self, f: np.ndarray) -> np.ndarray:
        """The transform of some values."""
        if self.transform is None:
            return f
        try:
            values = self.transform(f.copy())
        except (TypeError, ValueError) as error:
            error.add_note(f"This is from transform, which must take an array, {_EXAMPLE}.")
            raise
        if is_symbolic(values) or np.shape(values) != f.shape:
            raise TypeError(
                "transform must return a NumPy array with a number for each that it is given, and "
                f"not a PyMC variable. Pass a function {_EXAMPLE}."
            )
        return np.asarray(values, float)

    def _is_rising(self, low: np.ndarray, high: np.ndarray) -> bool:
        """The direction of the transform, which is checked from each `low` to its `high`."""
        # The middles show the direction even where each entry is certain.
        middles = np.sort(low + high)[:, None] / 2
        runs = (np.linspace(low[own], high[own], PROBES) for own in blocks(len(low), PROBES))
        places: dict[bool, float] = {}
        for f in middles, *runs:
            values = self.apply(f)
            if (is_bad := ~np.isfinite(values)).any():
                raise ValueError(
                    f"transform is not finite at {f[is_bad][0]:.4g}, which lies in the bulk of the "
                    "distribution. Use a transform that is finite there, or model the data on a "
                    "scale that keeps them in its domain."
                )
            steps = np.diff(values, axis=0)
            is_clear = abs(steps) > 1e-12 * abs(values[1:])
            for rises in np.unique(steps[is_clear] > 0).tolist():
                places[rises] = f[1:][is_clear & ((steps > 0) == rises)][0]
        if len(places) > 1:
            raise ValueError(
                f"transform is not monotone: it rises near {places[True]:.4g} and falls near "
                f"{places[False]:.4g}. Apply it to the draws of sample instead. To undo a square "
                "root, pass lambda f: np.maximum(f, 0) ** 2."
            )
        return False not in places

    def _crossing(self, mixture: MarginalMixture, is_rising: bool) -> np.ndarray:
        """The f at which the transform crosses the threshold, which may be infinite."""
        low, high = mixture.bulk
        if self.transform is None:
            return np.full(len(low), self.threshold)
        middle = (low + high) / 2

        def is_past(f: np.ndarray) -> np.ndarray:
            values = self.apply(f)
            return np.where(np.isnan(values), f > middle, (values > self.threshold) == is_rising)

        # Outside the bulk it need not be monotone, so the search there stays on one side.
        reach = 5 * (high - low)
        sides = [is_past(low), ~is_past(high)]
        left = np.select(sides, [low - reach, high], low)
        right = np.select(sides, [low, high + reach], high)
        is_outside = [is_past(left), ~is_past(right)]
        for _ in range(50):
            f = (left + right) / 2
            has_crossed = is_past(f)
            left = np.where(has_crossed, left, f)
            right = np.where(has_crossed, f, right)
        return np.select(is_outside, [-np.inf, np.inf], left)

    @np.errstate(all="ignore")
    def _of_block(self, whole: MarginalMixture, is_rising: bool, entries: np.ndarray) -> Results:
        mixture = whole.take(entries)
        mean, sd = mixture.moments if self.transform is None else mixture.transformed(self.apply)
        results = {"mean": mean, "sd": sd}
        if self.levels is not None:
            levels = self.levels if is_rising else 1 - self.levels
            results["quantiles"] = self.apply(np.array([mixture.quantile(p) for p in levels]))
        if self.threshold is not None:
            below = mixture.cdf(self._crossing(mixture, is_rising))
            results["above"] = 1 - below if is_rising else below
        return results

    @np.errstate(all="ignore")
    def of_mixture(self, mixture: MarginalMixture) -> Results:
        """By quadrature. An entry that is NaN at some draw is NaN in all the results."""
        parts = mixture.parts
        is_known = np.isfinite(parts.mean.sum(axis=0) + parts.variance.sum(axis=0))
        known = np.flatnonzero(is_known)
        runs = [known[own] for own in blocks(len(known), len(mixture.weights))] or [known]
        is_rising = True
        if self.transform is not None:
            is_rising = self._is_rising(*np.hstack([mixture.take(own).bulk for own in runs]))
        with one_blas_thread(), ThreadPoolExecutor(numba.config.NUMBA_NUM_THREADS) as pool:
            found = list(pool.map(partial(self._of_block, mixture, is_rising), runs))
        return _filled(joined(found), is_known)

    @np.errstate(all="ignore")
    def of_draws(self, draws: np.ndarray) -> Results:
        """From draws of f, in rows."""
        is_known = ~np.isnan(draws).any(axis=0)
        known = np.flatnonzero(is_known)
        runs = [known[own] for own in blocks(len(known), len(draws))] or [known]
        if self.transform is not None:
            ends = [np.quantile(draws[:, x], [0.001, 0.999], 0, method="nearest") for x in runs]
            self._is_rising(*np.hstack(ends))
        return _filled(joined([self._of_values(self.apply(draws[:, x])) for x in runs]), is_known)

    def _of_values(self, values: np.ndarray) -> Results:
        mean, variance = finite_moments(values, np.full(len(values), 1 / len(values)))
        results = {"mean": mean, "sd": np.sqrt(variance)}
        if self.levels is not None:
            quantile = np.nanquantile if np.isnan(values).any() else np.quantile
            results["quantiles"] = quantile(values, self.levels, axis=0, method="inverted_cdf")
        if self.threshold is not None:
            results["above"] = (values > self.threshold).mean(axis=0)
        return results


def joined(parts: list[Results]) -> Results:
    """The results of some runs of entries, one after another."""
    return {name: np.concatenate([x[name] for x in parts], axis=-1) for name in parts[0]}


def _filled(results: Results, is_known: np.ndarray) -> Results:
    """The results of the known entries, with NaN for the others."""
    whole = {name: np.full((*x.shape[:-1], len(is_known)), np.nan) for name, x in results.items()}
    for name, x in results.items():
        whole[name][..., is_known] = x
    return whole

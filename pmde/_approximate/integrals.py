"""Each unit's integral by an importance sample of its own, and draws of the units.

Every θ uses the same standard draws. The error is then a smooth function of θ, and only its change
across the posterior matters, which does not grow with the number of units.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, cast

import numpy as np
from scipy import special, stats

from pmde._approximate.marginal import Marginal, Normals, conditionals, times
from pmde._approximate.search import Each, Peak

TOLERANCE = 0.1  # for the sd of the log density's error over the posterior
WIDE, WIDTH = 1 / 8, 2.5  # the share of a unit's draws that come from a wider normal
SPAN = 2.5  # in the population's sds: how far apart the trends of the units are measured
REACH = 1.5  # likewise, for the trend of an estimate's error
CHAINS = 8


class Level(NamedTuple):
    """The draws for each unit, and whether its mode is searched for or only extrapolated."""

    draws: int
    searched: bool


LEVELS = [Level(2, False), Level(8, False), *(Level(2**k, True) for k in (3, 4, 6, 8))]


def _log_density(noise: np.ndarray, wide: float) -> np.ndarray:
    squares, q = (noise**2).sum(axis=-1), noise.shape[-1]
    both = (1 - wide) * np.exp(-squares / 2 * (1 - WIDTH**-2)) + wide / WIDTH**q
    return np.log(both) - squares / (2 * WIDTH**2) - q / 2 * np.log(2 * np.pi)


class Integrals:
    """For the units around one peak of their `Marginal`."""

    def __init__(self, peak: Peak, each: Each) -> None:
        marginal = cast(Marginal, peak.top.target)
        self.units, self.centre, self._peak, self._each = marginal.units, marginal.start, peak, each
        self._whiten, inverse = np.linalg.inv(peak.root), np.linalg.inv(self.centre.roots)
        self._references = dict[int, np.ndarray]()
        self._diagonal = np.eye(self.centre.means.shape[1], dtype=bool)

        def change(step: np.ndarray) -> np.ndarray:
            means, roots = conditionals(self.units, peak.top.x + step, self.centre) or self.centre
            ratios = inverse @ roots
            ratios[:, self._diagonal] = np.log(ratios[:, self._diagonal])
            return np.dstack([times(inverse, means - self.centre.means), ratios])

        up, down = np.split(np.array(each(change, [*SPAN * peak.root.T, *-SPAN * peak.root.T])), 2)
        self._trends = (up - down) / (2 * SPAN)
        #: Whether every unit's normal follows θ so nearly in a line that it may be extrapolated.
        self.is_linear = abs(up + down).max() / 2 < 0.3

    def normals(self, theta: np.ndarray, searched: bool) -> Normals | None:
        """The units' proposals."""
        u = self._whiten @ (theta - self._peak.top.x)
        change = np.tensordot(u / max(1, np.linalg.norm(u) / 6) if searched else u, self._trends, 1)
        ratios = change[..., 1:]
        ratios[:, self._diagonal] = np.exp(ratios[:, self._diagonal])
        means, roots = self.centre
        guess = Normals(means + times(roots, change[..., 0]), roots @ ratios)
        return conditionals(self.units, theta, guess, self.centre) if searched else guess

    def _weigh(self, theta: np.ndarray, normals: Normals, noise: np.ndarray) -> np.ndarray:
        return self.units.parts(theta, normals.means + times(normals.roots, noise), normals.means)

    def _estimate(
        self, noise: np.ndarray, logs: np.ndarray, searched: bool, theta: np.ndarray
    ) -> float:
        if (normals := self.normals(theta, searched)) is None:
            return -np.inf
        first = self.units.sums(theta, normals.means + times(normals.roots, noise[0]))
        if is_lost := first[1:].max() == -np.inf:
            first = self.units.sums(theta, normals.means)
            if first.min() == -np.inf:
                return -np.inf
        parts = [first[1:]] * (not is_lost) + [
            self._weigh(theta, normals, x) for x in noise[1 - is_lost :]
        ]
        ratios = np.array(parts) - logs
        top = np.nan_to_num(ratios.max(axis=0))
        total = first[0] + (top + np.log(np.exp(ratios - top).mean(axis=0)) + normals.volumes).sum()
        return float(total) if total < np.inf else -np.inf

    def estimator(self, level: Level, rng: np.random.Generator) -> Callable[[np.ndarray], float]:
        """The population's log density, from opposite pairs of shifted Sobol points."""
        (count, q), pairs = self.centre.means.shape, level.draws // 2
        u = stats.qmc.Sobol(q, rng=rng).random(pairs)[:, None] + rng.random((count, q))
        noise, wide = special.ndtri((u % 1).clip(1e-12)), int(WIDE * pairs)
        noise[:wide] *= WIDTH
        logs = np.tile(_log_density(noise, wide / pairs), (2, 1))
        return partial(self._estimate, np.concatenate([noise, -noise]), logs, level.searched)

    def reference(self, level: Level, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The log density at some points, by many more draws around each unit's true mode."""
        finer = Level(max(32, 4 * level.draws), True)
        return np.array(self._each(self.estimator(finer, rng), points))

    def calibrated(
        self, level: Level, rng: np.random.Generator
    ) -> tuple[Callable[[np.ndarray], float], float]:
        """An `estimator` less the linear trend of its error, and about the sd of what is left."""
        (top, root, _), value = self._peak, self.estimator(level, rng)
        points = top.x + REACH * np.vstack([0 * top.x, root.T, -root.T])
        if (key := max(level.draws, 8)) not in self._references:
            self._references[key] = self.reference(level, points, rng)
        gaps = self._references[key] - self._each(value, points)
        up, down = np.split(np.nan_to_num(gaps[1:] - gaps[0], posinf=1, neginf=1), 2)

        def corrected(theta: np.ndarray) -> float:
            u = self._whiten @ (theta - top.x)
            return value(theta) + u.clip(-4, 4) @ (up - down) / (2 * REACH)

        return corrected, float(np.linalg.norm(up + down)) / (2**0.5 * REACH**2)

    def _chain(
        self, level: Level, points: np.ndarray, out: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        shape, steps = self.centre.means.shape, max(1, level.draws // 8)
        noise, moves, tries, normals = np.zeros(shape), np.zeros(shape[0]), 0, self.centre
        for i, theta in enumerate(points):
            if i and (theta == points[i - 1]).all():
                out[i] = out[i - 1]
                continue
            normals = self.normals(theta, level.searched) or normals
            ratios = self._weigh(theta, normals, noise) - _log_density(noise, WIDE)
            for _ in range(steps * (1 if i else 10)):
                new = rng.normal(size=shape) * np.where(rng.random((shape[0], 1)) < WIDE, WIDTH, 1)
                tried = self._weigh(theta, normals, new) - _log_density(new, WIDE)
                taken, tries = tried + rng.exponential(size=shape[0]) > ratios, tries + 1
                noise[taken], ratios[taken], moves = new[taken], tried[taken], moves + taken
            z = normals.means + times(normals.roots, noise * (ratios > -np.inf)[:, None])
            out[i] = self.units.join(theta, z)
        return moves / tries

    def draw(
        self, level: Level, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whole vectors for some θ, and each unit's rate of acceptance.

        Each unit runs an independence sampler along the draws, in its proposal's standard units.
        """
        out, count = (
            np.empty((len(points), len(self.units.density.names))),
            min(CHAINS, len(points)),
        )
        shares = zip(
            np.array_split(points, count), np.array_split(out, count), rng.spawn(count), strict=True
        )
        return out, np.mean(self._each(lambda x: self._chain(level, *x), shares), axis=0)

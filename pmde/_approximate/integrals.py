"""Each unit's integral by an importance sample of its own, and draws of the units.

Every θ uses the same standard draws. The error is then a smooth function of θ, and only its change
across the posterior matters, which does not grow with the number of units.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from pmde._approximate.marginal import Normals, conditionals, times
from pmde._approximate.search import Each, Peak
from pmde._approximate.unit_modes import Cover, separation, standardised
from pmde._approximate.units import Hierarchy

TOLERANCE = 0.1  # for the sd of the log density's error over the posterior
WIDE = 1 / 8  # the share of a unit's draws that come from a wider normal
WIDTH = 2.5  # its sd, over that of the unit's own normal
SPAN = 2.5  # in the population's sds: how far apart the trends of the units are measured
REACH = 1.5  # likewise, for the trend of an estimate's error
OFF_CENTRE = 1  # likewise: how far the peak may be from the posterior's centre
RATIO = 6  # the most by which one of a unit's normals is wider than the next
CHAINS = 8


class Level(NamedTuple):
    """The draws for each unit, and whether its mode is searched for or only extrapolated."""

    draws: int
    searched: bool


LEVELS = [Level(2, False), Level(8, False), *(Level(2**k, True) for k in (3, 4, 6, 8))]


def _log_density(noise: np.ndarray, wide: float) -> np.ndarray:
    squares = (noise**2).sum(axis=-1)
    q = noise.shape[-1]
    both = (1 - wide) * np.exp(-squares / 2 * (1 - WIDTH**-2)) + wide / WIDTH**q
    return np.log(both) - squares / (2 * WIDTH**2) - q / 2 * np.log(2 * np.pi)


def _components(cover: Cover) -> list[Normals]:
    """Return the normals at the units' modes, and wider copies of the first for heavy tails."""
    count = int(np.ceil(np.log(cover.reach.max()) / np.log(RATIO)))
    factors = [cover.reach[:, None] ** ((i + 1) / count) for i in range(count)]
    wider = [Normals(x.means, x.roots * factor) for x in cover.modes[:1] for factor in factors]
    return cover.modes + wider


def _kept_apart(found: list[Normals], origins: list[Normals]) -> list[Normals]:
    """Put a unit's mode back at its origin if its search has ended at another of its modes.

    A mode that vanishes as θ moves leaves a shoulder behind, which still has mass.
    """
    moves = [separation(x, origin) for x, origin in zip(found, origins, strict=True)]
    kept = []
    for own, origin, move in zip(found, origins, moves, strict=True):
        pairs = zip(found, moves, strict=True)
        is_lost = np.any(
            [(separation(own, x) < 1) & (move > 1 + other) for x, other in pairs], axis=0
        )
        means = np.where(is_lost[:, None], origin.means, own.means)
        kept.append(Normals(means, np.where(is_lost[:, None, None], origin.roots, own.roots)))
    return kept


def _mixed(modes: Sequence[Normals], z: np.ndarray, wide: float) -> np.ndarray:
    """The log density at z of each unit's proposal, in which its normals have equal shares."""
    logs = [_log_density(standardised(x, z), wide) - x.volumes for x in modes]
    return np.logaddexp.reduce(logs) - np.log(len(modes))


def _newton_step(values: np.ndarray) -> np.ndarray:
    """From a log density on a star, the way to its top; zero unless it bends as a unit normal."""
    up, down = np.split(values[1:] - values[0], 2)
    bends = -(up + down) / REACH**2
    return (up - down) / (2 * REACH) if (abs(bends - 1) < 0.5).all() else np.zeros(len(up))


class Track:
    """One mode of each unit, followed as θ moves away from a peak."""

    def __init__(self, units: Hierarchy, peak: Peak, centre: Normals, each: Each) -> None:
        self._units = units
        self._peak = peak
        self.centre = centre
        self._whiten = np.linalg.inv(peak.root)
        self._diagonal = np.eye(centre.means.shape[1], dtype=bool)
        inverse = np.linalg.inv(centre.roots)

        def change(step: np.ndarray) -> np.ndarray:
            means, roots = conditionals(units, peak.top.x + step, centre) or centre
            ratios = inverse @ roots
            ratios[:, self._diagonal] = np.log(ratios[:, self._diagonal])
            return np.dstack([times(inverse, means - centre.means), ratios])

        up, down = np.split(np.array(each(change, [*SPAN * peak.root.T, *-SPAN * peak.root.T])), 2)
        self._trends = (up - down) / (2 * SPAN)
        #: Whether every unit's normal follows θ so nearly in a line that it may be extrapolated.
        self.is_linear = abs(up + down).max() / 2 < 0.3

    def normals(self, theta: np.ndarray, searched: bool) -> Normals | None:
        """Return the units' normals at θ, or None if there are none."""
        u = self._whiten @ (theta - self._peak.top.x)
        change = np.tensordot(u / max(1, np.linalg.norm(u) / 6) if searched else u, self._trends, 1)
        ratios = change[..., 1:]
        ratios[:, self._diagonal] = np.exp(ratios[:, self._diagonal])
        means, roots = self.centre
        guess = Normals(means + times(roots, change[..., 0]), roots @ ratios)
        return conditionals(self._units, theta, guess, self.centre) if searched else guess


class Integrals:
    """For the units around some peaks of the population, with a cover for each peak."""

    def __init__(
        self, units: Hierarchy, peaks: Sequence[Peak], covers: Sequence[Cover], each: Each
    ) -> None:
        self.units = units
        self.centre = covers[0].modes[0]
        self._reaches = [cover.reach for cover in covers]
        self._peaks = peaks
        self._each = each
        self._tracks = [
            [Track(units, peak, mode, each) for mode in cover.modes]
            for peak, cover in zip(peaks, covers, strict=True)
        ]
        self._references = dict[int, np.ndarray]()
        #: The most normals that make up a unit's proposal.
        self.size = max(len(_components(cover)) for cover in covers)
        is_linear = all(track.is_linear for own in self._tracks for track in own)
        #: The levels that may be accurate enough, the cheapest first.
        self.levels = [level for level in LEVELS if level.searched or is_linear]

    def cover(self, theta: np.ndarray, searched: bool) -> Cover:
        """Follow the units' modes to θ from the nearest peak. There are none if that fails."""
        nearest = np.argmin([peak.distances(theta) for peak in self._peaks])
        tracks = self._tracks[nearest]
        found = [x for track in tracks if (x := track.normals(theta, searched))]
        if searched and len(found) == len(tracks) > 1:
            found = _kept_apart(found, [track.centre for track in tracks])
        return Cover(found, self._reaches[nearest])

    def _estimate(
        self, noise: np.ndarray, logs: np.ndarray, wide: float, searched: bool, theta: np.ndarray
    ) -> float:
        if not (modes := _components(self.cover(theta, searched))):
            return -np.inf
        safe = modes[0].means
        points = [x.means + times(x.roots, draw) for x in modes for draw in noise]
        first = self.units.sums(theta, points[0])
        if is_lost := first[1:].max() == -np.inf:
            first = self.units.sums(theta, safe)
            if first.min() == -np.inf:
                return -np.inf
        parts = [self.units.parts(theta, points[0], safe) if is_lost else first[1:]]
        parts += [self.units.parts(theta, z, safe) for z in points[1:]]
        proposed = _mixed(modes, np.array(points), wide) if modes[1:] else logs - modes[0].volumes
        ratios = np.array(parts) - proposed
        top = np.nan_to_num(ratios.max(axis=0))
        total = first[0] + (top + np.log(np.exp(ratios - top).mean(axis=0))).sum()
        return float(total) if total < np.inf else -np.inf

    def estimator(self, level: Level, rng: np.random.Generator) -> Callable[[np.ndarray], float]:
        """The population's log density, from opposite pairs of shifted Sobol points."""
        count, q = self.centre.means.shape
        pairs = level.draws // 2
        u = stats.qmc.Sobol(q, rng=rng).random(pairs)[:, None] + rng.random((count, q))
        noise = special.ndtri((u % 1).clip(1e-12))
        widened = int(WIDE * pairs)
        noise[:widened] *= WIDTH
        noise = np.concatenate([noise, -noise])
        wide = widened / pairs
        return partial(self._estimate, noise, _log_density(noise, wide), wide, level.searched)

    def reference(self, level: Level, points: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The log density at some points, by many more draws around each unit's true mode."""
        finer = Level(max(32, 4 * level.draws), True)
        return np.array(self._each(self.estimator(finer, rng), points))

    def _star(self) -> np.ndarray:
        """The first peak, and the points that are `REACH` up and then down each of its axes."""
        top, root, _ = self._peaks[0]
        return top.x + REACH * np.vstack([0 * top.x, root.T, -root.T])

    def _recentre(self, shift: np.ndarray) -> None:
        """Move the only peak along its axes, and follow the units from there."""
        (peak,) = self._peaks
        moved = peak._replace(top=peak.top.moved(peak.root @ shift))
        modes = self.cover(moved.top.x, searched=True).modes
        if len(modes) == len(self._tracks[0]):
            self._peaks = [moved]
            self._tracks = [[Track(self.units, moved, mode, self._each) for mode in modes]]

    def _reference_on_star(self, level: Level, rng: np.random.Generator) -> np.ndarray:
        """The first call also moves a lone peak to the posterior's centre, if it is far off.

        The peak is by Laplace's method, to whose bias every unit adds. So in the population's sds,
        the bias grows as the root of their number.
        """
        key = max(level.draws, 8)
        if key not in self._references:
            values = self.reference(level, self._star(), rng)
            shift = _newton_step(values)
            is_first = not self._references
            if is_first and len(self._peaks) == 1 and np.linalg.norm(shift) > OFF_CENTRE:
                self._recentre(shift)
                values = self.reference(level, self._star(), rng)
            self._references[key] = values
        return self._references[key]

    def calibrated(
        self, level: Level, rng: np.random.Generator
    ) -> tuple[Callable[[np.ndarray], float], float]:
        """An `estimator` less the linear trend of its error, and about the sd of what is left."""
        value = self.estimator(level, rng)
        references = self._reference_on_star(level, rng)
        top, root, _ = self._peaks[0]
        whiten = np.linalg.inv(root)
        gaps = references - self._each(value, self._star())
        up, down = np.split(np.nan_to_num(gaps[1:] - gaps[0], posinf=1, neginf=1), 2)

        def corrected(theta: np.ndarray) -> float:
            u = whiten @ (theta - top.x)
            return value(theta) + u.clip(-4, 4) @ (up - down) / (2 * REACH)

        error = float(np.linalg.norm(up + down)) / (2**0.5 * REACH**2)
        # The trend at one peak says nothing of the error at another.
        return value if self._peaks[1:] else corrected, error

    def _weigh(
        self, theta: np.ndarray, modes: Sequence[Normals], picks: np.ndarray, noise: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return z for some standard draws around the modes that are picked, and its log ratios."""
        points = np.array([x.means + times(x.roots, noise) for x in modes])
        z = points[picks % len(modes), np.arange(len(picks))]
        proposed = _mixed(modes, z, WIDE) if modes[1:] else _log_density(noise, WIDE)
        return z, self.units.parts(theta, z, modes[0].means) - proposed

    def _chain(
        self, level: Level, points: np.ndarray, out: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        count = len(self.centre.means)
        # A unit's choice among its modes must have time to follow θ.
        steps = max(1, level.draws // 8, 4 * (self.size - 1))
        modes = [self.centre]
        picks = np.zeros(count, int)
        noise = np.zeros(self.centre.means.shape)
        moves = np.zeros(count)
        tries = 0
        for i, theta in enumerate(points):
            if i and (theta == points[i - 1]).all():
                out[i] = out[i - 1]
                continue
            modes = _components(self.cover(theta, level.searched)) or modes
            z, ratios = self._weigh(theta, modes, picks, noise)
            for _ in range(steps * (1 if i else 10)):
                new_picks = rng.integers(len(modes), size=count)
                widths = np.where(rng.random((count, 1)) < WIDE, WIDTH, 1)
                new_noise = widths * rng.normal(size=noise.shape)
                new_z, new_ratios = self._weigh(theta, modes, new_picks, new_noise)
                taken = new_ratios + rng.exponential(size=count) > ratios
                picks[taken] = new_picks[taken]
                noise[taken] = new_noise[taken]
                z[taken] = new_z[taken]
                ratios[taken] = new_ratios[taken]
                moves += taken
                tries += 1
            out[i] = self.units.join(theta, np.where(ratios[:, None] > -np.inf, z, modes[0].means))
        return moves / tries

    def draw(
        self, level: Level, points: np.ndarray, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Whole vectors for some θ, and each unit's rate of acceptance.

        Each unit runs an independence sampler along the draws, in its proposal's standard units.
        """
        out = np.empty((len(points), len(self.units.density.names)))
        count = min(CHAINS, len(points))
        shares = zip(
            np.array_split(points, count), np.array_split(out, count), rng.spawn(count), strict=True
        )
        return out, np.mean(self._each(lambda x: self._chain(level, *x), shares), axis=0)

"""From the normal forecast of a row's outputs at each draw to that of its observations."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import special
from scipy.stats import qmc

from pmde._approximate.importance import systematic
from pmde._inputs.arrays import INTERPRETED
from pmde._observations.non_gaussian import NonGaussian
from pmde._observations.screening import varies_by_row

CALLS = 8000  # for new observations, if the likelihood differs by row
SHARED_CALLS = 1000  # if it does not, so that each call can draw `COPIES` of each row
COPIES = 40
POINTS = 512  # of the rule for several predictors
REFINEMENTS = 4  # of that rule

#: For a distinct draw, the numbers of the observations' own parameters.
type Numbers = Callable[[int], Sequence[np.ndarray]]


def _log_mean(log_density: Callable[[np.ndarray], np.ndarray], size: int) -> np.ndarray:
    """The log of a density's mean over `size` standard normals, whose values come in columns.

    The likelihood may be far narrower than the forecast. So grids first close in on the peak of
    their product, and the nodes of the rule then spread out from there.
    """

    def terms(z: np.ndarray) -> np.ndarray:
        return np.nan_to_num(log_density(z), nan=-np.inf, neginf=-np.inf) - z**2 / 2

    peak = np.zeros(size)
    for reach in 32 / 6.0 ** np.arange(5):
        z = peak + np.linspace(-reach, reach, 17)[:, None]
        peak = z[terms(z).argmax(axis=0), np.arange(size)]
    u, step = np.linspace(-8.5, 8.5, 171, retstep=True)
    widths = 0.01 * np.cosh(u)[:, None] * step / np.sqrt(2 * np.pi)
    return special.logsumexp(terms(peak + 0.01 * np.sinh(u)[:, None]) + np.log(widths), axis=0)


@cache
def _normal_points(p: int) -> np.ndarray:
    """Evenly spread values of p standard normals, as (POINTS, 1, p)."""
    return special.ndtri(qmc.Sobol(p, rng=0).random(POINTS))[:, None]


def _joint_log_mean(
    log_density: Callable[[np.ndarray], np.ndarray], rows: int, p: int
) -> np.ndarray:
    """`_log_mean` for p normals in each row, which come as (points, rows, p).

    It is importance sampling from a normal that moves to twice the covariance of the product.
    """
    points = _normal_points(p)
    centre = np.zeros((rows, p))
    covariance = np.tile(2 * np.eye(p), (rows, 1, 1))
    for _ in range(1 + REFINEMENTS):
        root = np.linalg.cholesky(covariance)
        z = centre + (root @ points[..., None])[..., 0]
        logs = np.nan_to_num(log_density(z), nan=-1e300, neginf=-1e300)
        logs += (points**2 - z**2).sum(axis=2) / 2 + np.linalg.slogdet(root)[1]
        weights = special.softmax(logs, axis=0)
        centre = np.einsum("nr,nri->ri", weights, z)
        spread = np.einsum("nr,nri,nrj->rij", weights, z - centre, z - centre)
        # If one point has all the weight, the peak is about as near to it as the other points are.
        covariance = 2 * spread + covariance * (weights**2).sum(axis=0)[:, None, None] / 8
    return special.logsumexp(logs, axis=0) - np.log(POINTS)


class ThroughLikelihood:
    """Its moments have the axes (rows, outputs), and include the offset."""

    def __init__(self, observations: NonGaussian, rng: np.random.Generator) -> None:
        self._observations = observations
        self._by_row = varies_by_row(observations.family)
        self._rng = rng
        self._calls, self._copies = (CALLS, 1) if self._by_row else (SHARED_CALLS, COPIES)
        #: How many new observations of each entry `replicates` draws.
        self.draws = self._calls * self._copies

    def _lay_out(self, rows: np.ndarray, values: np.ndarray, filler: float) -> np.ndarray:
        """Values whose last axes are (`rows`, outputs), at all rows if the likelihood needs all."""
        if not self._by_row:
            return values
        count = len(self._observations.y)
        whole = np.full((*values.shape[:-2], count, values.shape[-1]), filler, float)
        whole[..., rows, :] = values
        return whole

    def log_density(
        self, own: Sequence[np.ndarray], rows: np.ndarray, mean: np.ndarray, sd: np.ndarray
    ) -> np.ndarray:
        """That of each observation in some `rows`, at one draw; 0 where there is none."""
        observations = self._observations
        pointwise = observations.pointwise("log_density")
        y = self._lay_out(rows, observations.y[rows], np.nan)

        def at(z: np.ndarray) -> np.ndarray:
            f = self._lay_out(rows, mean + sd * z.reshape(-1, *mean.shape), 0)
            found = pointwise(*own, y.ravel(), f.reshape(len(z), -1)).reshape(f.shape)
            return (found[:, rows] if self._by_row else found).reshape(z.shape)

        return _log_mean(at, mean.size).reshape(mean.shape)

    @cached_property
    def _draw(self) -> Callable[..., np.ndarray]:
        observations = self._observations
        family = observations.family
        f = pt.dmatrix()
        own = [pt.as_tensor(x).type() for x in observations.split(observations.parameters)[0]]
        axes = -1, *family.predictor_shape(family.shape)[1:]
        new = family.draw(f.reshape(axes), own[1:]).reshape((f.shape[0], -1))
        seed = int(self._rng.integers(2**32))
        return pm.compile([f, *own], new, seed, INTERPRETED, on_unused_input="ignore")

    def _scaled(self, sd: np.ndarray, z: np.ndarray) -> np.ndarray:
        return sd * z

    def _lacking(self, is_known: np.ndarray) -> np.ndarray:
        """Which observations have no forecast, given which outputs have one."""
        return ~is_known

    def observe(self, own: Sequence[np.ndarray], rows: np.ndarray, f: np.ndarray) -> np.ndarray:
        """New observations at one draw, for outputs as (copies, `rows`, outputs)."""
        if not self._by_row:
            return self._draw(f.reshape(-1, f.shape[2]), *own).reshape(len(f), len(rows), -1)
        return np.array([self._draw(self._lay_out(rows, x, x.flat[0]), *own)[rows] for x in f])

    def replicates(
        self,
        numbers: Numbers,
        rows: np.ndarray,
        means: np.ndarray,
        sds: np.ndarray,
        weights: np.ndarray,
    ) -> np.ndarray:
        """New observations, as (`draws`, `rows`, outputs). Arguments lead with the draws."""
        is_known = ~np.isnan(means[0])
        filler = means[0][is_known][0] if is_known.any() else 0.0  # an output that is possible
        new = np.empty((self._calls, self._copies, len(rows), self._observations.y.shape[1]))
        for out, i in zip(new, systematic(weights, self._calls, self._rng), strict=True):
            z = self._rng.normal(size=(self._copies, *is_known.shape))
            f = np.where(is_known, means[i] + self._scaled(sds[i], z), filler)
            out[:] = self.observe(numbers(i), rows, f)
        new[:, :, self._lacking(is_known)] = np.nan
        return new.reshape(self.draws, len(rows), -1)


class ThroughJointLikelihood(ThroughLikelihood):
    """For several predictors. Each row has a root of their covariance in place of their sds."""

    def _scaled(self, sd: np.ndarray, z: np.ndarray) -> np.ndarray:
        return (sd @ z[..., None])[..., 0]

    def _lacking(self, is_known: np.ndarray) -> np.ndarray:
        return ~is_known.all(axis=1)

    def log_density(
        self, own: Sequence[np.ndarray], rows: np.ndarray, mean: np.ndarray, sd: np.ndarray
    ) -> np.ndarray:
        """That of each row, in one column."""
        pointwise = self._observations.pointwise("log_density")
        y = self._lay_out(rows, self._observations.y[rows], np.nan)

        def at(z: np.ndarray) -> np.ndarray:
            f = self._lay_out(rows, mean + self._scaled(sd, z), 0)
            found = pointwise(*own, y.ravel(), f.reshape(len(z), -1))
            return found[:, rows] if self._by_row else found

        return _joint_log_mean(at, *mean.shape)[:, None]

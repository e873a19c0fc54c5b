"""A quick fit, from a model to its draws and its warnings."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

import numba
import numpy as np
import xarray as xr
from pymc.model.core import BaseModel
from rich.console import Console
from rich.progress import Progress

from pmde._approximate.density import Density
from pmde._approximate.integrals import LEVELS, TOLERANCE, Integrals
from pmde._approximate.marginal import Marginal, Normals
from pmde._approximate.sampling import Sample, sample
from pmde._approximate.search import Each, Peak, Point, Target, find_peaks, leading, more_peaks
from pmde._approximate.units import Hierarchy
from pmde._inputs.arrays import INTERPRETED, list_rows
from pmde._inputs.limits import MOST_RESULTS, MOST_SEARCHED, check_size
from pmde._inputs.messages import warn
from pmde._inputs.models import COMPILING, check_count, check_model, data_groups, labelled
from pmde._inputs.threads import one_blas_thread
from pmde._inputs.types import Seed

type Names = str | Sequence[str] | None
type Report = Callable[[str, float], object]

CHECKS = 16  # points at which the units' integrals are made again
_SAMPLE = "Use pm.sample."


def read_integrated(model: BaseModel, integrate: Names) -> list[str]:
    """Read the argument `integrate`, which may hold the variables themselves."""
    given = integrate if isinstance(integrate, list | tuple | set) else [integrate]
    names = list(dict.fromkeys(str(getattr(x, "name", x)) for x in given if x is not None))
    free = [x.name for x in model.free_RVs]
    if not set(names) < set(free):
        raise ValueError(
            f"integrate is {names}, but must name some of the free variables {free}, and leave at "
            "least one. For a Deterministic, name the random variable that it is made from."
        )
    return sorted(names, key=free.index)


@contextmanager
def _workers(cores: int, density: Density) -> Iterator[Each]:
    def each[A, B](function: Callable[[A], B], items: Iterable[A]) -> list[B]:
        return list((pool.map if cores > 1 else map)(np.errstate(all="ignore")(function), items))

    with ThreadPoolExecutor(cores) as pool, one_blas_thread(), np.errstate(all="ignore"):
        try:
            yield each
        except BaseException:
            density.stopped.set()
            raise


def _first_point(density: Density, start: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The initial point, or one near it that has a density and a gradient."""
    for size in [0, *np.geomspace(0.01, 3, 30)]:
        if density.slope(x := start + size * rng.normal(size=len(start)))[0] > -np.inf:
            return x
    with COMPILING:
        terms = {k: float(x) for k, x in density.model.point_logps(mode=INTERPRETED).items()}
    raise ValueError(
        "model has no finite density and gradient at or near its initial point, where its terms "
        f"are {terms}. Check those that are not finite, or give an initval."
    )


class _Fit:
    """One run. It gathers its `warnings`."""

    def __init__(self, draws: int, each: Each, rng: np.random.Generator, report: Report) -> None:
        self.draws, self.each, self.rng, self.report = draws, each, rng, report
        self.wanted, self.warnings = max(draws / 4, 500), list[str]()

    def search(self, target: Target, start: np.ndarray, drawn: np.ndarray) -> list[Peak]:
        """The peaks, from `start`, from a point `drawn` from the prior, and from its opposite."""
        remedy = (
            "Name the variables that have an entry for each unit in integrate=, or use pm.sample."
        )
        check_size("model", len(start), "free numbers", MOST_SEARCHED, remedy)
        self.report("Finding the mode", 0)
        step = np.where(np.isfinite(drawn), drawn - start, self.rng.normal(size=len(start)))
        return find_peaks(Point.of(target, start), [start + step, start - step], self.each)

    def sample(self, value: Callable[[np.ndarray], float], peaks: list[Peak]) -> Sample:
        """Weighted draws."""
        report = partial(self.report, "Weighing draws")
        return sample(value, peaks, self.wanted, self.each, self.rng, report)

    def check_modes(self, peaks: list[Peak], found: Sample) -> None:
        """Warn of a second one, from the search or at the end of a ridge."""
        first, *others = more_peaks(peaks, found.remote, self.each)
        if others and (share := np.exp(others[0].mass - first.mass)) > 0.01:
            gaps = (others[0].top.x - first.top.x) / np.linalg.norm(first.root, axis=1)
            self.warnings.append(
                f"Another start found a second mode, with about {share:.0%} of the first one's "
                f"mass, which differs in {leading(first.top.target.names, gaps)}. The draws cover "
                "both, but there may be more. Rule one out by a prior, or compare chains of "
                "pm.sample."
            )

    def resample(self, found: Sample, names: np.ndarray) -> np.ndarray:
        """Draws of equal weight."""
        if not (found.weights.hold(self.wanted / 5) and found.has_reached):
            self.warnings.append(
                f"{found.weights}{', with few in the tails' * (not found.has_reached)}, so "
                f"approximate has failed, most of all in {found.suspects(names)}, and its draws "
                "may be far off. Name any variables that have an entry for each unit in "
                "integrate=, or use pm.sample."
            )
        return found.points[found.weights.resample(self.draws, self.rng)]

    def plain(self, density: Density, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sample]:
        """The mode, the draws, and the sample that they are from."""
        peaks = self.search(density, start, density.draw(self.rng))
        self.check_modes(peaks, found := self.sample(density.value, peaks))
        return peaks[0].top.x, self.resample(found, density.names), found

    def by_unit(self, units: Hierarchy, start: np.ndarray) -> tuple[np.ndarray, np.ndarray, Sample]:
        """`plain`, with the least work on the units' integrals that is accurate enough."""
        rng, z = self.rng, start[units.own]
        marginal = Marginal(units, Normals(z, np.tile(0.1 * np.eye(z.shape[1]), (len(z), 1, 1))))
        peaks = self.search(marginal, start[units.shared], units.density.draw(rng)[units.shared])
        self.report("Checking the units' integrals", 0)
        integrals, top = Integrals(peaks[0], self.each), peaks[0].top
        for level in (x for x in LEVELS if x.searched or integrals.is_linear):
            value, error = integrals.calibrated(level, rng)
            if level == LEVELS[-1] or error < TOLERANCE:
                found = self.sample(value, peaks)
                points = found.points[found.weights.resample(CHECKS, rng)]
                gaps = integrals.reference(level, points, rng) - self.each(value, points)
                if gaps.std(ddof=1) < 1.5 * TOLERANCE:
                    break
        else:
            self.warnings.append(
                f"The integrals over {units.integrated} are unreliable: made again, they move the "
                f"log density by {gaps.std():.2g}. Some units' values are far from normal, so the "
                f"draws may be far off. {_SAMPLE}"
            )
        self.check_modes(peaks, found)
        self.report("Drawing the units", 0)
        draws, rates = integrals.draw(level, self.resample(found, marginal.names), rng)
        if (stuck := rates < 0.15).any():
            self.warnings.append(
                f"The draws of {units.integrated} are unreliable in {list_rows(stuck)}, where "
                f"their posterior is far from normal. {_SAMPLE}"
            )
        found = found._replace(log_evidence=found.log_evidence + gaps.mean())
        return units.join(top.x, integrals.centre.means), draws, found


class Approximator:
    """Compiles a model once, to fit whatever data it then holds."""

    def __init__(self, model: BaseModel, draws: int, integrate: Names) -> None:
        self._draws, self._integrated = (
            check_count("draws", draws, 1),
            read_integrated(model, integrate),
        )
        self._density = Density(model, bool(self._integrated))

    def __call__(
        self, rng: np.random.Generator, cores: int = 1, report: Report = lambda *_: None
    ) -> tuple[xr.DataTree, list[str]]:
        """The result, and any warnings."""
        density = self._density
        with _workers(cores, density) as each:
            start = _first_point(density, density.reset(rng), rng)
            check_size("draws", self._draws * len(start), "numbers", MOST_RESULTS, "Ask for fewer.")
            fit = _Fit(self._draws, each, rng, report)
            if self._integrated:
                mode, draws, found = fit.by_unit(
                    Hierarchy(density, self._integrated, start, rng), start
                )
            else:
                mode, draws, found = fit.plain(density, start)
            values, top = density.expand(draws), density.expand(mode[None])
        importance = {"pareto_k": found.weights.k, "ess": found.weights.ess}
        importance |= {"log_evidence": found.log_evidence, "evaluations": len(found.points)}
        groups = {
            "posterior": labelled(
                density.model, {k: x[None] for k, x in values.items()}, "chain", "draw"
            ),
            "mode": labelled(density.model, {k: x[0] for k, x in top.items()}),
            "importance": xr.Dataset(importance),
        }
        return xr.DataTree.from_dict(groups | data_groups(density.model)), fit.warnings


def approximate(
    model: BaseModel | None = None,
    *,
    draws: int = 4000,
    integrate: Names = None,
    random_seed: Seed = None,
    progressbar: bool = True,
    cores: int | None = None,
) -> xr.DataTree:
    """Fit a model with few parameters in seconds, by importance sampling in place of MCMC.

    It finds the mode and its curvature in the sampler's unconstrained space, and draws from a
    mixture of Student's t that adapts, until the weights are worth a quarter of `draws`, or at
    least 500. It warns if they fail, or if another start finds a second mode. No mode, or a flat
    direction, is an error. Under a `likelihood` the density is Laplace's; see `Posterior.correct`.

    Parameters
    ----------
    model
        By default the open one. Its free variables must be continuous.
    draws
        How many to resample.
    integrate
        The names of free variables that have one entry, or one vector, for each unit. They are
        integrated out unit by unit, and drawn afterwards. The units must be independent given the
        other variables.
    random_seed
        An integer or a Generator. The result does not depend on `cores`.
    cores
        The number of threads; by default, one for each core.

    Returns
    -------
    xarray.DataTree
        ``posterior`` has one chain, with Deterministics and dims, and ``mode`` one point.
        ``importance`` has ``pareto_k``, ``ess``, ``log_evidence`` and the number of
        ``evaluations``. The data are in ``observed_data`` and ``constant_data``.
    """
    model, rng = check_model("model", model), np.random.default_rng(random_seed)
    cores = check_count("cores", numba.config.NUMBA_NUM_THREADS if cores is None else cores, 1)
    with Progress(console=Console(stderr=True), transient=True, disable=not progressbar) as bar:
        task = bar.add_task("Compiling", total=1)
        idata, messages = Approximator(model, draws, integrate)(
            rng, cores, lambda stage, share: bar.update(task, description=stage, completed=share)
        )
    for message in messages:
        warn(message)
    return idata

"""A process in time under a likelihood."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmde._ops.arrays import join
from pmde._ops.chain import Tilt as TiltOp
from pmde._ops.custom import StateSpaceRV, make_rv
from pmde._ops.system import System, openings
from pmde._processes.draws import Draws
from pmde._processes.fit import Case, Fit
from pmde._processes.laplace.approximation import Laplace, Sites, Tilt, approximate
from pmde._processes.laplace.family import Family
from pmde._solvers.chain.paths import transitions
from pmde._solvers.chain.sites import tilt
from pmde._solvers.chain.system import OVERFLOW, Layout


def _arguments(
    system: System, layout: Layout, moves: Any, sites: Any, wanted: list[int], normals: Any = None
) -> tuple[Any, ...]:
    """What the kernel takes; `sites` is c, g and w as flat vectors."""
    n, p, *_ = system.shape
    return (
        *system.arguments(layout)[:5],
        layout.inputs,
        moves,
        *(x.reshape((-1, p)) for x in sites),
        np.array(wanted),
        np.zeros((0, 0, n)) if normals is None else normals,
        np.zeros(1),
        np.zeros((0, p)),
        layout.steps,
    )


def _prior(system: System, layout: Layout, offset: Any, rows: int) -> tuple[Tilt, Any]:
    moves, possible = system.transitions(layout)

    def tilted(c: Any, g: Any, w: Any, complete: bool) -> tuple[Any, Any, Any]:
        arguments = _arguments(system, layout, moves, (c, g, w), [int(complete), 0])
        total, mean, variance, *_ = TiltOp(system.shape, rows)(*arguments)
        return pt.where(possible, total[0], -np.inf), mean.ravel(), variance.ravel()

    return tilted, pt.broadcast_to(offset, (layout.order.shape[0], system.shape.p)).ravel()


def _draw(system: System, layout: Layout, sites: Any, status: Any, z: Any) -> Any:
    arguments = _arguments(system, layout, system.transitions(layout)[0], sites, [0, 0], z[None])
    return pt.where(status, np.nan, TiltOp(system.shape, 0)(*arguments)[4][0])


def likelihood_rv(
    system: System,
    layout: Layout,
    codes: Any,
    family: Family,
    offset: Any,
    y: Any,
    *,
    rows: int,
    column: bool,
) -> Any:
    """`pmde._ops.readings.readings_rv` for a likelihood in place of `sigma`."""
    bare, (n, p, _, d, *_), fields = system.at(None), system.shape, len(Layout._fields)

    def sites(y: Any, values: Any, offset: Any, *rest: Any) -> Sites:
        prior = _prior(bare.at(values), Layout(*rest[:fields]), offset, rows)
        return approximate(family, y.ravel(), rest[fields:], *prior)

    def draw(normals: Any, y: Any, codes: Any, values: Any, offset: Any, *rest: Any) -> Any:
        system, layout = bare.at(values), Layout(*rest[:fields])
        count, flat = layout.order.shape[0], 0.0
        if d:
            fit = sites(y, values, offset, *rest)
            states = _draw(system, layout, (fit.c, fit.g, fit.w), fit.status, normals(count, n))
            flat = states[openings(layout)[:, None], system.flat]
        f = system.simulate(layout, codes, normals(count, n), flat) + offset
        value = family.draw(f.reshape((-1, *family.shape[1:])), rest[fields:]).astype("float64")
        value = pt.specify_shape(value.reshape((-1, p)), (rest[0].type.shape[0], p))
        return value[:, 0] if column else value

    def density(value: Any, y: Any, codes: Any, *rest: Any) -> Any:
        return sites(value, *rest).density

    def shape(*parameters: Any) -> tuple[Any, ...]:
        return (parameters[4].shape[0], p)[: 2 - column]

    parameters = y if d else 0.0, codes, system.values, offset, *layout, *family.parameters
    return make_rv(StateSpaceRV, parameters, draw, density, shape)


@dataclass(frozen=True, eq=False)
class SiteFit(Fit):
    """A `Fit` whose readings have given way to their sites. It keeps the rows of every unit."""

    laplace: Laplace
    keeps_all = True

    @classmethod
    def of(cls, fit: Fit, family: Family) -> "SiteFit":
        """The frozen `fit`, under a likelihood."""
        problem, system, layout = fit.problem, fit.problem.system.at(None), fit.problem.layout()

        def prior(values: Any, offset: Any) -> tuple[Tilt, Any]:
            return _prior(system.at(values), layout, offset, len(layout.order))

        def explain(note: str, values: np.ndarray, _: np.ndarray) -> None:
            status, unit = transitions(system.shape, *system.at(values).arguments(layout))[0]
            problem.check_status(status, unit, note)
            fit.check_pinned(system.at(values), note)

        own = problem.system.values, fit.readings.offset
        laplace = Laplace(family, fit.readings.y, own, prior, explain, problem.rows.units)
        return cls(problem, fit.readings, fit.kept, laplace)

    def _padded_sites(self, sites: Sites) -> list[Any]:
        blank = np.zeros((len(self.problem.rows) - len(self.kept)) * self.problem.system.shape.p)
        return [join([x, blank]) for x in (sites.c, sites.g, sites.w)]

    def cases(self, draws: Draws, extras: tuple[Any, ...] = (), **options: Any) -> Iterator[Case]:
        for case in super().cases(draws, (*extras, *self.laplace.parameters), **options):
            numbers = case.extras[len(extras) :]
            sites = self.laplace.solve(numbers, draws, case.note)
            yield case._replace(extras=case.extras[: len(extras)], laplace=(sites, numbers))

    def solve(
        self,
        layout: Layout,
        case: Case,
        *,
        ahead: bool = False,
        moments: bool = False,
        paths: int = 0,
        rng: Any = None,
    ) -> tuple[Any, ...]:
        if ahead:
            raise ValueError(
                "One-step predictions need Gaussian errors, and this fit has a likelihood. Check "
                "it with loo_pit."
            )
        system = case.system
        (status, unit), moves = transitions(system.shape, *system.arguments(layout))
        self.problem.check_status(status, unit, case.note)
        normals = rng.standard_normal((paths, len(moves), system.shape.n)) if paths else None
        sites = self._padded_sites(case.laplace[0])
        arguments = _arguments(system, layout, moves, sites, [moments, moments], normals)
        total, _, _, factors, states, *_ = tilt(system.shape, *arguments)
        if not np.isfinite(total[0]):
            self.check_pinned(system, case.note)
            self.problem.check_status(OVERFLOW, 0, case.note)
        return None, None, factors, states

    def draw(self, z: Any, flat: Any) -> Any:
        sites, problem = self.laplace.graph(self.laplace.parameters), self.problem
        return _draw(problem.system, problem.layout(), self._padded_sites(sites), sites.status, z)

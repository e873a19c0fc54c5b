"""The solver for a recursion: Kalman's filter and smoother, in time linear in the rows."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import pytensor.tensor as pt

from pmde._model.contract import (
    Factor,
    Integral,
    Parameters,
    Paths,
    PseudoReadings,
    Readings,
    Solver,
    Sweep,
    Targets,
)
from pmde._model.time import many_paths
from pmde._model.time.failures import check_pinned, check_smoothed
from pmde._model.time.problem import Problem
from pmde._model.time.system import System, openings
from pmde._model.time.targets import Extension
from pmde._ops.arrays import Normals, Tensor, module
from pmde._ops.kalman import Integrate, Likelihood
from pmde._solvers.kalman import integral
from pmde._solvers.kalman.smoother import Smoothed
from pmde._solvers.kalman.system import OK, OVERFLOW, Data, Density, Layout

_NOT_FINITE = "A coefficient or the offset is not finite. Check the priors and idata."


@dataclass(frozen=True, eq=False)
class _Chain(Factor):
    """What both kinds of readings share: the answers that follow from the states."""

    problem: Problem
    system: System
    layout: Layout

    @abstractmethod
    def _moments(self, targets: Extension) -> np.ndarray:
        """For each row, each state's mean and then a factor of its covariance."""

    @abstractmethod
    def states(self, targets: Extension | None, z: tuple[Tensor, Tensor]) -> Tensor:
        """Paths at the rows of `targets` or else the model's, from the normals of `smooth`."""

    def moments(self, targets: Targets) -> tuple[np.ndarray, np.ndarray]:
        targets = cast(Extension, targets)
        moments = self._moments(targets)
        mean, *factors = moments.reshape(len(moments), self.system.shape.n, -1).transpose(2, 0, 1)
        variance = sum(targets.project(self.system, x, centred=True) ** 2 for x in factors)
        return targets.project(self.system, mean), np.asarray(variance)

    def draw(self, targets: Targets, normals: Normals, count: int) -> Paths:
        targets, (n, _, _, d, *_) = cast(Extension, targets), self.system.shape
        rows = targets.problem.rows
        z = normals(count, len(rows), n), normals(count, len(rows.units), d)
        states = self.states(targets, z)
        fitted = partial(targets.at_kept, self.system, states)
        return Paths(targets.project(self.system, states), fitted)

    def path(self, targets: Targets, z: Tensor) -> Tensor:
        targets = cast(Extension, targets)
        return targets.project(self.system, self.states(targets, targets.split(z))[0])


@dataclass(frozen=True, eq=False)
class _Smoother(_Chain):
    """Readings with Gaussian errors."""

    data: Data
    by_row: bool  # whether sigma is
    y: Tensor  # with its offset

    def _smooth(
        self, targets: Extension | None, z: tuple[Tensor, Tensor] | None = None, **wanted: bool
    ) -> Smoothed:
        problem, layout, (y, sigma), given = self.problem, self.layout, self.data, self.y
        if targets is not None:
            problem, layout, p = targets.problem, targets.problem.layout, self.system.shape.p
            y = targets.pad(y, p, np.nan)
            sigma = targets.pad(sigma, p, 0.0) if self.by_row else sigma
        result = self.system.smooth(layout, Data(y, sigma), z, **wanted)
        if module(result.report) is np and result.report[0] != OK:
            kept = np.arange(len(given)) if targets is None else targets.kept
            check_smoothed(replace(problem, system=self.system), result, ~np.isnan(y), kept, given)
        return result

    def _likelihood(self, leave_one_out: bool) -> Density:
        op, flag = (
            Likelihood(self.system.shape, len(self.problem.rows)),
            np.array([int(leave_one_out)]),
        )
        return op.run(self.system.coefficients, self.layout, self.data, flag)

    def log_density(self) -> Tensor:
        if module(self.system.values, *self.data) is np:
            return self.by_unit().sum()
        return self._likelihood(False).total[0]

    def by_unit(self) -> np.ndarray:
        return self._smooth(None).densities

    def _moments(self, targets: Extension) -> np.ndarray:
        return self._smooth(targets, moments=True).moments

    def states(self, targets: Extension | None, z: tuple[Tensor, Tensor]) -> Tensor:
        return self._smooth(targets, z).paths

    def leave_one_out(self) -> tuple[np.ndarray, np.ndarray]:
        density = self._likelihood(True)
        if density.status[0] != OK:
            self._smooth(None)  # which knows the unit and the row
            self.problem.check_status(density.status[0], 0)
        return -density.gy, density.precision

    def one_step(self) -> tuple[np.ndarray, np.ndarray]:
        ahead = self._smooth(None, ahead=True).ahead[np.argsort(self.layout.order)]
        return ahead[:, : self.system.shape.p], ahead[:, self.system.shape.p :]

    def as_sampled(self) -> tuple[float, float]:
        density, system, (n, _, k, *_) = self._likelihood(False), self.system, self.system.shape
        scales = (system.slots % system.columns > n + k) & np.isin(
            system.owners, self.problem.terms
        )
        return density.total[0], (density.gvalues * system.values)[:, scales].sum()


@dataclass(frozen=True, eq=False)
class _Information(_Chain):
    """Pseudo-readings."""

    parabolas: integral.Parabolas
    present: np.ndarray

    def integrate(
        self, targets: Extension | None, wanted: tuple[bool, bool], z: Tensor | None = None
    ) -> integral.Integral:
        """The integral; `wanted` flags the outputs' variances and the states' moments."""
        system, (n, p, *_), parabolas = self.system, self.system.shape, self.parabolas
        problem, layout, present = self.problem, self.layout, self.present
        if targets is not None:
            problem, layout = targets.problem, targets.problem.layout
            parabolas = integral.Parabolas(*(targets.pad(x, p, 0.0) for x in parabolas))
            present = targets.pad(present, p, 0.0) != 0
        report, moves = system.transitions(layout)
        result = Integrate(system.shape, len(problem.rows) if z is None else 0).run(
            system.coefficients,
            layout,
            moves,
            parabolas,
            np.array(wanted, np.int64),
            np.zeros((0, 0, n)) if z is None else z,
            integral.Objective(np.zeros(1), np.zeros((0, p))),
        )
        if module(result.total) is pt:
            return result._replace(total=pt.where(report[0] <= OK, result.total, -np.inf))
        problem.check_status(*report)
        if not np.isfinite(result.total[0]):
            check_pinned(replace(problem, system=system), present)
            problem.check_status(OVERFLOW, 0)
        return result

    def log_density(self) -> Tensor:
        return self.integrate(None, (True, False)).total[0]

    def by_unit(self) -> np.ndarray:
        return self.integrate(None, (False, False)).parts

    def _moments(self, targets: Extension) -> np.ndarray:
        return self.integrate(targets, (True, True)).moments

    def states(self, targets: Extension | None, z: tuple[Tensor, Tensor]) -> Tensor:
        return self.integrate(targets, (False, False), z[0]).paths


@dataclass(frozen=True, eq=False)
class KalmanSolver(Solver):
    """Its parameters are the coefficients, each row's set of them, and the `Layout`."""

    problem: Problem
    present: np.ndarray
    by_row: bool  # whether sigma is

    def _unpack(self, parameters: Parameters) -> tuple[System, Layout]:
        return self.problem.system.at(parameters[0]), Layout(*parameters[2:])

    def _information(self, parameters: Parameters, readings: PseudoReadings) -> _Information:
        parabolas = (x.reshape((-1, self.problem.system.shape.p)) for x in readings)
        system, layout = self._unpack(parameters)
        return _Information(
            self.problem, system, layout, integral.Parabolas(*parabolas), self.present
        )

    def factorise(self, parameters: Parameters, readings: Readings | PseudoReadings) -> Factor:
        if isinstance(readings, PseudoReadings):
            return self._information(parameters, readings)
        (system, layout), (y, offset, sigma) = self._unpack(parameters), readings
        if module(system.values, *readings) is np:
            if not np.isfinite(system.values).all() or (self.present & ~np.isfinite(offset)).any():
                raise ValueError(_NOT_FINITE)
            if (self.present & ~(sigma >= 0)).any():
                raise ValueError("sigma is negative or NaN. Check the priors and idata.")
        return _Smoother(self.problem, system, layout, Data(y - offset, sigma), self.by_row, y)

    def integrate(self, parameters: Parameters, readings: PseudoReadings, whole: bool) -> Integral:
        result = self._information(parameters, readings).integrate(None, (whole, False))
        return Integral(result.total[0], result.mean.ravel(), result.variance.ravel())

    def simulate(self, parameters: Parameters, factor: Factor | None, normals: Normals) -> Tensor:
        (system, layout), (n, _, _, d, *_) = self._unpack(parameters), self.problem.system.shape
        count, flat = layout.order.shape[0], None
        if isinstance(factor, _Chain):
            z = normals(1, count, n), normals(1, layout.leads.shape[0], d)
            flat = factor.states(None, z)[0][openings(layout)[:, None], system.flat]
        return system.simulate(layout, parameters[1], normals(count, n), flat)

    def normals(self, targets: Targets) -> int:
        return cast(Extension, targets).normals

    def sweep(
        self, parameters: Parameters, readings: Readings, targets: Targets, sweep: Sweep
    ) -> tuple[np.ndarray, np.ndarray] | None:
        arguments = self._unpack(parameters)[0], readings, cast(Extension, targets), sweep
        return many_paths.draw(*arguments) if many_paths.is_worthwhile(*arguments) else None

    def explain(self, parameters: Parameters) -> None:
        system, layout = self._unpack(parameters)
        if not np.isfinite(system.values).all():
            raise ValueError(_NOT_FINITE)
        self.problem.check_status(*system.transitions(layout).report)
        check_pinned(replace(self.problem, system=system), self.present)

"""A problem with its readings, solved draw by draw."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from pmde._ops.arrays import join
from pmde._ops.system import System
from pmde._processes.draws import Draws, freeze
from pmde._processes.failures import explain_forgotten
from pmde._processes.problem import Problem
from pmde._processes.readings import Readings
from pmde._solvers.chain.smoother import smooth
from pmde._solvers.chain.system import CONTRADICTION, OK, UNPINNED, Layout


class Case(NamedTuple):
    """The numbers of one parameter draw."""

    system: System
    y: np.ndarray  # less the offset
    sigma: np.ndarray
    extras: list[np.ndarray]
    note: str
    laplace: Any = None  # under a likelihood, the sites and the numbers behind them


@dataclass(frozen=True, eq=False)
class Fit:
    """Readings at the rows `kept` of the data; any further rows of the problem have none."""

    problem: Problem
    readings: Readings
    kept: np.ndarray
    keeps_all: ClassVar[bool] = False  # or only the units that a prediction asks for

    @classmethod
    def frozen(cls, problem: Problem, readings: Readings) -> "Fit":
        """A fit that later calls of `pm.set_data` leave as it is."""
        system = problem.system.at(freeze(problem.system.values))
        readings = replace(readings, sigma=freeze(readings.sigma), offset=freeze(readings.offset))
        return cls(replace(problem, system=system, live=None), readings, np.arange(len(readings.y)))

    def padded(self, y: Any, sigma: Any) -> tuple[Any, Any]:
        """Numeric or symbolic `y` and `sigma` for all the problem's rows."""

        def pad(x: Any, value: float) -> Any:
            filler = np.full((len(self.problem.rows) - len(self.kept), p), value)
            return join([x[self.kept], filler], axis=0)

        p = y.shape[1] if isinstance(y, np.ndarray) else y.type.shape[1]
        return pad(y, np.nan), pad(sigma, 0.0) if self.readings.sigma_by_row else sigma

    def draw(self, z: Any, flat: Any) -> Any:
        """Symbolic states given the readings, from the normals of `System.draw`."""
        y, sigma = self.padded(self.readings.y - self.readings.offset, self.readings.sigma)
        return self.problem.system.draw(self.problem.layout(), y, sigma, z, flat)

    def cases(self, draws: Draws, extras: tuple[Any, ...] = (), **options: Any) -> Iterator[Case]:
        """Yield each draw's numbers; `options` go to `Draws.evaluate`."""
        system, readings = self.problem.system, self.readings
        outputs = [system.values, readings.sigma, readings.offset, *extras]
        index = options.get("index", range(draws.size))
        evaluated = draws.evaluate(outputs, self.problem.rows.units, **options)
        for (values, sigma, offset, *rest), i in zip(evaluated, index, strict=True):
            y, sigma = self.padded(readings.y - offset, sigma)
            present = ~np.isnan(readings.y)
            if not np.isfinite(values).all() or (present & ~np.isfinite(offset)).any():
                problem = "A coefficient or the offset is not finite"
            elif (~np.isnan(y) & ~(sigma >= 0)).any():
                problem = "sigma is negative or NaN"
            else:
                yield Case(system.at(values), y, sigma, rest, draws.describe(i))
                continue
            raise ValueError(f"{problem}. Check the priors and idata.{draws.describe(i)}")

    def _present(self) -> np.ndarray:
        return ~np.isnan(self.padded(self.readings.y, self.readings.y)[0])

    def unpinned_unit(self, system: System, rows: np.ndarray) -> int | None:
        """The first unit whose diffuse states would stay unpinned by any readings at `rows`."""
        layout = replace(self.problem, rows=self.problem.rows[rows]).layout()
        (n, p, _, d, *_), y = system.shape, np.where(self._present()[rows], 0.0, np.nan)
        nothing = [False, False], np.empty((0, len(rows), n)), np.empty((0, len(layout.leads), d))
        report = smooth(system.shape, *system.arguments(layout), y, np.ones((1, p)), *nothing)[0]
        return int(report[2]) if report[0] == UNPINNED else None

    def check_forgotten(self, system: System, unit: int, note: str) -> None:
        """Raise if only its rows before the first reading keep a unit's states unpinned."""
        rows = self.problem.rows
        own = np.flatnonzero(rows.codes == unit)
        own = own[np.argsort(rows.times[own], kind="stable")]
        later = own[self._present()[own].any(axis=1).argmax() :]
        if rows.times[own[0]] < rows.times[later[0]] and self.unpinned_unit(system, later) is None:
            times = rows.labels[own[0]], rows.labels[later[0]]
            raise ValueError(explain_forgotten(rows.units.name(unit), *times) + note)

    def check_pinned(self, system: System, note: str) -> None:
        """Raise if the times of the readings leave some diffuse state unpinned."""
        rows = np.arange(len(self.problem.rows))
        if system.shape.d and (unit := self.unpinned_unit(system, rows)) is not None:
            self.check_forgotten(system, unit, note)
            self.problem.check_status(UNPINNED, unit, note)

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
        """Return the results of `smooth`, or raise."""
        (n, p, _, d, *_), rows = case.system.shape, len(layout.order)
        draw = rng.standard_normal if paths else np.empty
        normals = draw((paths, rows, n)), draw((paths, len(layout.leads), d))
        arguments = case.system.arguments(layout)
        results = smooth(
            case.system.shape, *arguments, case.y, case.sigma, [ahead, moments], *normals
        )
        status, _, unit, index, size = results[0]
        if status == UNPINNED:
            self.check_forgotten(case.system, int(unit), case.note)
        if status != OK:
            reading = ""
            if status == CONTRADICTION:
                row, output = self.kept[int(index) // p], int(index) % p
                value = self.readings.y[row, output]
                reading = f"row {row} reads {value:.10g} where {value - size:.10g} is certain"
            self.problem.check_status(status, unit, case.note, reading)
        return results

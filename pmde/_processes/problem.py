"""A process bound to rows: everything the solver needs but the readings."""

from dataclasses import dataclass, replace

import numpy as np

from pmde._inputs.arrays import list_rows
from pmde._inputs.axes import Axis
from pmde._inputs.frames import Frame
from pmde._inputs.types import Data, Tensor
from pmde._ops.chain import Arrange, Pace
from pmde._ops.system import System
from pmde._processes.failures import explain
from pmde._processes.rows import Rows
from pmde._processes.terms import Term
from pmde._solvers.chain.pace import pace
from pmde._solvers.chain.system import (
    OK,
    Layout,
)


def pick_component(names: tuple[str | None, ...], component: str | int | None) -> list[int]:
    """The terms of a sum that `component` picks."""
    if component is None:
        return list(range(len(names)))
    if isinstance(component, int | np.integer) and -len(names) <= component < len(names):
        return [int(component) % len(names)]
    if isinstance(component, str) and names.count(component) == 1:
        return [names.index(component)]
    raise ValueError(
        f"component={component!r} does not pick one term of the sum, whose names are "
        f"{list(names)}. Give a name that occurs once, or a position."
    )


@dataclass(frozen=True, eq=False)
class Problem:
    """A system and its rows."""

    system: System
    rows: Rows
    equations: tuple[Term, ...]  # a block beyond theirs holds correlated errors
    outputs: Axis
    origins: np.ndarray  # (units, blocks): each `Start.time`, or NaN
    given: np.ndarray  # which blocks have a `Start`
    gapless: bool  # discrete inputs drive the state, so every step needs a row
    live: tuple[Tensor, ...] | None = None  # times, codes and inputs that follow `pm.Data`

    @property
    def names(self) -> tuple[str | None, ...]:
        """The terms' names."""
        return tuple(term.name for term in self.equations)

    @property
    def terms(self) -> list[int]:
        """The blocks of the process itself."""
        return list(range(len(self.names)))

    def layout(self) -> Layout:
        """The layout of the rows as they were read."""
        rows, order = self.rows, self.rows.order()
        arrays = rows.times, rows.codes, rows.inputs, self.origins, [np.inf]
        bounds, steps, leads = pace(self.system.shape, order, *arrays)
        return Layout(order, bounds, steps, leads, rows.inputs)

    def model_layout(self) -> tuple[Layout, Tensor]:
        """The layout and the unit codes for a model's graph."""
        if self.live is None:
            return self.layout(), self.rows.codes
        times, codes, inputs = self.live
        order = Arrange(self.system.shape)(times, codes)
        longest = np.array([1.0 if self.gapless else np.inf])
        bounds, steps, leads = Pace(self.system.shape)(
            order, times, codes, inputs, self.origins, longest
        )
        return Layout(order, bounds, steps, leads, inputs), codes

    def check_start(self, name: str, rows: Rows) -> None:
        """Refuse `rows` that come before a `Start`."""
        starts = np.where(np.isnan(self.origins), self.rows.earliest()[:, None], self.origins)
        early = rows.times < starts[:, self.given].max(axis=1, initial=-np.inf)[rows.codes]
        if early.any():
            raise ValueError(
                f"{name} is before the Start in {list_rows(early)}, where the process is not "
                "defined. Drop those rows, or start earlier with Start(..., time=...)."
            )

    def check_gaps(self, name: str, skip: int = 0) -> None:
        """Refuse a skipped step, which would have no input, in the rows from `skip` on."""
        if not self.gapless:
            return
        rows, previous = self.rows, self.rows.previous()
        starts = np.fmin.reduce(self.origins, axis=1)[rows.codes]
        gaps = rows.times - np.where(previous < 0, starts, rows.times[previous]) > 1
        if skip:  # before the fitted rows, the first input is known to hold
            gaps &= rows.times > rows[np.arange(skip)].earliest()[rows.codes]
        if gaps[skip:].any():
            raise ValueError(
                f"{name} skips steps before {list_rows(gaps[skip:])}, but with B every step needs "
                "its inputs. Add a row for each step; its y may be NaN."
            )

    def extend(
        self, new: Rows, inputs: Data | None, frame: Frame, keep_all: bool
    ) -> tuple["Problem", np.ndarray]:
        """Return the problem with the `new` rows last, and the old rows that it keeps."""
        self.check_start("at", new)
        new = self.rows.with_inputs(new, inputs, frame.rows, self.system.shape.hold)
        kept = np.flatnonzero(np.isin(self.rows.codes, new.codes) | keep_all)
        extended = replace(self, rows=self.rows[kept] + new, live=None)
        extended.rows.check_inputs(self.system.shape.hold, skip=len(kept))
        extended.check_gaps("at", skip=len(kept))
        return extended, kept

    def check_status(self, status: int, unit: int, note: str = "", reading: str = "") -> None:
        """Turn a kernel's failure into an error."""
        if status == OK:
            return
        whose = self.rows.units.name(int(unit))
        raise ValueError(explain(status, whose, self.system.shape.d, reading) + note)

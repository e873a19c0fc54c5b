"""A process bound to rows: everything the solver needs but the readings."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pmde._inputs.arrays import list_rows
from pmde._inputs.frames import Frame
from pmde._inputs.types import Data, Tensor
from pmde._model.time.equation import StateEquation
from pmde._model.time.messages import explain
from pmde._model.time.rows import Rows
from pmde._model.time.system import System
from pmde._ops.kalman import MeasureSteps, SortRows
from pmde._solvers.kalman.system import OK, Layout


@dataclass(frozen=True, eq=False)
class Problem:
    """A system and its rows."""

    system: System
    rows: Rows
    equations: tuple[StateEquation, ...]  # a block beyond theirs holds correlated errors
    origins: np.ndarray  # (units, blocks): each `Start.time`, or NaN
    given: np.ndarray  # which blocks have a `Start`
    gapless: bool  # discrete inputs drive the state, so every step needs a row
    live: tuple[Tensor, ...] | None = None  # times, codes and inputs that follow `pm.Data`

    @property
    def terms(self) -> list[int]:
        """The blocks of the process itself."""
        return list(range(len(self.equations)))

    @property
    def sets(self) -> np.ndarray:
        """Each row's set of coefficients."""
        return np.arange(len(self.rows)) if self.system.shape.varying else self.rows.codes

    @cached_property
    def layout(self) -> Layout:
        """The layout of the rows as they were read."""
        rows = self.rows
        return self._lay_out(rows.order(), rows.times, rows.codes, rows.inputs, np.inf)

    def live_layout(self) -> tuple[Layout, Tensor]:
        """The layout and each row's set of coefficients, for a model's graph."""
        if self.live is None:
            return self.layout, self.sets
        times, codes, inputs = self.live
        order = SortRows(self.system.shape)(times, codes)
        return self._lay_out(order, times, codes, inputs, 1.0 if self.gapless else np.inf), codes

    def _lay_out(
        self, order: Tensor, times: Tensor, codes: Tensor, inputs: Tensor, longest: float
    ) -> Layout:
        arrays = order, times, codes, inputs, self.origins, np.array([longest])
        return Layout(order, *MeasureSteps(self.system.shape).run(*arrays), inputs)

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

    def check_status(self, status: int, unit: int, reading: str = "") -> None:
        """Turn the solver's failure into an error."""
        if status == OK:
            return
        whose = self.rows.units.name(int(unit))
        raise ValueError(explain(status, whose, self.system.shape.d, reading))

"""One equation of a sum, with its start."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
import pandas as pd

from pmde._inputs.axes import Axis
from pmde._inputs.calendars import TimeUnit
from pmde._inputs.clock import Clock, read_times
from pmde._inputs.matrices import Bind, Factor, Table, read_vector
from pmde._inputs.types import Data
from pmde._inputs.values import Value, axes_of
from pmde._model.sketch import Sketch
from pmde._model.time.blocks import Block, pack
from pmde._solvers.dense import Equation
from pmde._solvers.kalman.system import GIVEN, STATIONARY


@dataclass(frozen=True, eq=False)
class Start:
    """A Gaussian state at the start of a process.

    Parameters
    ----------
    mean
        A scalar, or one value for each state.
    scale
        A standard deviation, one for each state, or a factor S of the covariance SSᵀ. It may be 0.
    time
        When the state holds, for all units or for each. The default is each unit's first row, even
        if its `y` is missing. Up to the first row, the first input is held, and there are no
        impulses. Earlier times are refused.

    Examples
    --------
    >>> from pmde import D, ODE, Start
    >>> walk = ODE(D, noise=2, start=Start(0, 1, time=0))
    >>> walk.kernel([3])
    array([[13.]])
    """

    mean: Data
    scale: Data
    time: Data | None = None


class Notation(Protocol):
    """A way to write an equation. It gives the block with neither start nor mean."""

    state: str  #: the states' role: "state", or "output" if they are read as they are
    tables: dict[str, Table]  #: the coefficients whose axes may have labels

    def with_tables(self, tables: dict[str, Table]) -> "Notation":
        """The equation with other `tables`."""

    def __call__(self, bind: Bind) -> Block:
        """The block, with `flat` set for the default start."""


class StateEquation:
    """An equation in time with its start and mean, as a component."""

    domain = None

    def __init__(
        self,
        notation: Notation,
        start: str | Start | None,
        mean: Data | Table,
        hold: int,
        time_unit: TimeUnit | None,
        name: str | None,
    ) -> None:
        if not (name is None or isinstance(name, str)):
            raise TypeError(f"name must be a string, not {name!r}.")
        self.name, self.hold, self.time_unit, self._notation = name, hold, time_unit, notation
        bare = notation(Sketch())
        self._tables = {"mean": read_vector("mean", mean, bare.p, "output")}
        self.start, self._flat = start, 0
        #: `Start.time`, as far as it can be read without the data.
        self.start_time: str | _Times | None = None
        if isinstance(start, Start):
            self._tables["m0"] = read_vector("Start.mean", start.mean, bare.n, notation.state)
            self._tables["S0"] = Factor.read(
                "Start.scale", start.scale, bare.n, notation.state
            ).table
            self.start_time = _read_start_time(start.time)
        elif start is None or (isinstance(start, str) and start in ("stationary", "diffuse")):
            self._flat = {None: bare.flat, "stationary": 0, "diffuse": bare.n}[start]
        else:
            raise ValueError(
                f"start must be 'stationary', 'diffuse' or Start(mean, scale), not {start!r}."
            )
        sketch = Sketch()
        self.sketch, self.per_unit = self.block(sketch), sketch.per_unit
        self.outline: Equation = pack([self.sketch], hold).equation(0)

    def __repr__(self) -> str:
        return f"{self.name or 'unnamed'}, {self.sketch.n} states"

    @property
    def has_start(self) -> bool:
        """Whether a `Start` was given."""
        return isinstance(self.start, Start)

    @property
    def tables(self) -> list[Table]:
        """The coefficients whose axes may have labels."""
        return [*self._notation.tables.values(), *self._tables.values()]

    def arranged(self, axes: Mapping[str, Axis]) -> "StateEquation":
        """The term with its coefficients in the order of `axes`, by their roles."""
        own, rest = (
            {name: table.arranged(axes) for name, table in tables.items()}
            for tables in (self._notation.tables, self._tables)
        )
        if all(a is b for a, b in zip([*own.values(), *rest.values()], self.tables, strict=True)):
            return self
        start = Start(rest["m0"], rest["S0"], self.start_time) if self.has_start else self.start
        return StateEquation(
            self._notation.with_tables(own),
            start,
            rest["mean"],
            self.hold,
            self.time_unit,
            self.name,
        )

    def block(self, bind: Bind) -> Block:
        """The term's block, with coefficients as `bind` gives them."""
        block = self._notation(bind)
        parts = {**block.parts, "mean": self._tables["mean"].column(block.p, bind)}
        if self.has_start:
            parts["m0"] = self._tables["m0"].column(block.n, bind)
            parts["S0"] = Factor(self._tables["S0"], block.n).entries(bind)
        kind = GIVEN if self.has_start or self._flat == block.n else STATIONARY
        return replace(block, kind=kind, flat=self._flat, parts=parts)

    def origin(self, clock: Clock) -> Value:
        """`Start.time` on `clock`, for all units or for each; NaN if there is none."""
        if (time := self.start_time) is None:
            return Value("Start.time", np.full(1, np.nan), (1,))
        time = _Times(clock.parse("Start.time", time), ()) if isinstance(time, str) else time
        times = clock.measure("Start.time", time.values)
        return Value("Start.time", times, times.shape, time.axes)


@dataclass(frozen=True, eq=False)
class _Times:
    values: pd.Index
    axes: tuple[Axis, ...]


def _read_start_time(raw: Data | _Times | None) -> str | _Times | None:
    if raw is None or isinstance(raw, str | _Times):
        return raw
    raw = pd.Series(raw) if isinstance(raw, Mapping) else raw
    return _Times(read_times("Start.time", raw), axes_of(raw)[:1])

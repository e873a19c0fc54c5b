"""One equation of a sum, with its start."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmde._inputs.clock import Clock, read_times
from pmde._inputs.matrices import Bind, Factor, Table, read_vector
from pmde._inputs.values import Value
from pmde._processes.blocks import Block, Sketch, pack
from pmde._solvers.chain.system import GIVEN, STATIONARY
from pmde._solvers.dense import Equation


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

    mean: Any
    scale: Any
    time: Any = None


class Term:
    """An equation with its start and mean.

    `dynamics` gives its block without those, with `flat` set for the default start.
    """

    def __init__(
        self,
        dynamics: Callable[[Bind], Block],
        start: Any,
        mean: Any,
        hold: int,
        name: str | None,
        dated: bool,
    ) -> None:
        if not (name is None or isinstance(name, str)):
            raise TypeError(f"name must be a string, not {name!r}.")
        self.name, self.hold, self._dynamics = name, hold, dynamics
        bare = dynamics(Sketch())
        self._mean = read_vector("mean", mean, bare.p, "outputs")
        self._given: tuple[Table, Factor] | None = None
        self._time: tuple[pd.Index, pd.Index | None] | None = None
        if isinstance(start, Start):
            centre = read_vector("Start.mean", start.mean, bare.n, "states")
            self._given, self._flat = (centre, Factor.read("Start.scale", start.scale, bare.n)), 0
            if start.time is not None:
                time = (
                    pd.Timestamp(start.time)
                    if dated and isinstance(start.time, str)
                    else start.time
                )
                labels = time.index if isinstance(time, pd.Series) else None
                self._time = read_times("Start.time", time), labels
        elif start is None or (isinstance(start, str) and start in ("stationary", "diffuse")):
            self._flat = {None: bare.flat, "stationary": 0, "diffuse": bare.n}[start]
        else:
            raise ValueError(
                f"start must be 'stationary', 'diffuse' or Start(mean, scale), not {start!r}."
            )
        sketch = Sketch()
        self.sketch, self.per_unit = self.block(sketch), sketch.per_unit
        self.outline: Equation = pack([self.sketch], hold).equation(0)

    @property
    def has_start(self) -> bool:
        """Whether a `Start` was given."""
        return self._given is not None

    def block(self, bind: Bind) -> Block:
        """The term's block, with coefficients as `bind` gives them."""
        block = self._dynamics(bind)
        parts = {**block.parts, "mean": self._mean.column(block.p, bind)}
        if self._given is not None:
            parts["m0"] = self._given[0].column(block.n, bind)
            parts["S0"] = self._given[1].entries(bind)
        kind = GIVEN if self.has_start or self._flat == block.n else STATIONARY
        return replace(block, kind=kind, flat=self._flat, parts=parts)

    def origin(self, clock: Clock) -> Value:
        """`Start.time` on `clock`, for all units or for each; NaN if there is none."""
        if self._time is None:
            return Value("Start.time", np.full(1, np.nan), (1,), None)
        times = clock.measure("Start.time", self._time[0])
        return Value("Start.time", times, times.shape, self._time[1])

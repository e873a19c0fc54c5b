"""One equation of a sum, and the checks that need only its structure."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg

from pmde._equations.matrices import Bind, Factor, Table, read_vector
from pmde._equations.values import Value
from pmde._processes.blocks import Block, Sketch, pack
from pmde._processes.clock import Clock, read_times
from pmde._processes.units import Units
from pmde._solvers.chain.system import GIVEN, STATIONARY, STEP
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

    def check_stable(self, block: Block, units: Units) -> None:
        """Refuse a stationary start that these coefficients, or any, cannot have."""
        if block.kind != STATIONARY:
            return
        unknown, F = block.is_symbolic("F"), self.outline.F[None]
        if not unknown:
            drift = pack([replace(block, parts={"F": block.parts["F"]})], self.hold)
            F = drift.equation(0, slice(None)).F
        poles = np.linalg.eigvals(F[:, block.flat :, block.flat :])
        growth, scale = np.abs(poles) - 1, np.ones(1)
        if self.hold != STEP:
            growth, scale = poles.real, np.abs(poles).max(axis=1, keepdims=True)
        bad = (np.abs(growth) if unknown else -growth) <= 1e-14 * scale
        if bad.any():
            unit, which = np.argwhere(bad)[0]
            pole = "a pole that never decays" if unknown else f"the pole {poles[unit, which]:.4g}"
            raise ValueError(
                f"start is stationary, but {self.name or 'the equation'} is not stable"
                f"{units.name(unit) if len(F) > 1 else ''}: it has {pole}. Check the signs, add "
                "damping, or pass start='diffuse' or a Start."
            )


def check_distinct(terms: tuple[Term, ...]) -> None:
    """Refuse a sum in which diffuse states of different terms give the same output."""
    flats = [
        (term.outline.F[:d, :d], term.outline.C[:, :d]) for term in terms if (d := term.sketch.flat)
    ]
    # They can do so only at a pole that the terms share, through its eigenvectors.
    for pole in {pole for F, _ in flats[1:] for pole in np.linalg.eigvals(F)}:
        seen = []
        for F, C in flats:
            F, (units, _) = linalg.matrix_balance(F, permute=False, separate=True)
            _, sizes, vectors = np.linalg.svd(F - pole * np.eye(len(F)))
            modes = vectors[sizes <= 1e-12 * (np.abs(F).max() + abs(pole))].conj().T
            seen.append(linalg.orth(C * units @ modes, 1e-9))
        together = np.hstack(seen)
        if together.size and np.linalg.matrix_rank(together, 1e-9) < together.shape[1]:
            raise ValueError(
                f"The terms of the sum have overlapping flat directions, at the pole {pole:.4g}, "
                "so no data can tell them apart. Give all but one of them a Start."
            )

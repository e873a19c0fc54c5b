"""What a solver takes, and what its factor answers.

*Parameters* are the tensors that `Model.parameters` lists, or stand-ins for them. With numbers, a
failure is an error. With variables it is a log density of −inf, or a draw of NaN.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
import xarray as xr

from pmde._inputs.frames import Frame
from pmde._inputs.types import Coordinates, Dims
from pmde._ops.arrays import Normals, Tensor

type Parameters = Sequence[Tensor]


class Readings(NamedTuple):
    """y = the outputs + offset + sigma·ε. `y` is (rows, outputs), with NaN where it is missing."""

    y: Tensor
    offset: Tensor  # (rows or 1, outputs or 1)
    sigma: Tensor  # (rows or 1, outputs)


class PseudoReadings(NamedTuple):
    """A factor exp(g·(f − c) − ½w·(f − c)²) on each output f, in flat vectors. w has any sign.

    For a `Solver.coupled`, w is (rows, outputs, outputs), and has no gradient.
    """

    c: Tensor
    g: Tensor
    w: Tensor


class LaplaceStep(NamedTuple):
    """The log integral of the prior times `PseudoReadings`, and the outputs' flat moments."""

    total: Tensor
    mean: Tensor
    variance: Tensor  # shaped like w, so with the covariances in a row if that is coupled
    parts: Tensor | None = None  # each unit's share of the total


class Paths(NamedTuple):
    """Joint draws."""

    values: np.ndarray  # (paths, *shape of the targets)
    #: The same paths' outputs at the entries of y, which a factor of pseudo-readings must give.
    fitted: Callable[[], np.ndarray] | None = None
    #: Or else, as (paths, units), the log of each path's exact density over the factor's.
    log_weights: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class Targets(ABC):
    """The values that a prediction asks for."""

    frame: Frame  # what its further arguments are matched to
    last: Coordinates  # the labels of the values in a row, if there are several
    fitted: np.ndarray | None  # which of the model's own rows these are, if they are

    @property
    def shape(self) -> tuple[int, int]:
        """The rows, and the values in each."""
        return self.frame.rows.size, max(map(len, self.last.values()), default=1)

    @property
    def parameters(self) -> list[Tensor]:
        """What they depend on beside the model's parameters, such as coefficients at new rows."""
        return []

    def at(self, parameters: Parameters) -> "Targets":
        """The targets with other `parameters`. A factor of numbers takes targets of numbers."""
        return self

    @property
    def event_times(self) -> Tensor:
        """The times of what a plot marks."""
        return np.zeros(0)

    def events(self, times: np.ndarray) -> xr.DataArray | None:
        """The marks, labelled as results are, given numbers for `event_times`."""
        return None

    @property
    @abstractmethod
    def batch_size(self) -> int:
        """The most paths to draw in one pass."""

    @abstractmethod
    def wrap(self, array: np.ndarray, lead: Coordinates) -> xr.DataArray:
        """Label an array that holds `shape` for each entry of `lead`."""

    @abstractmethod
    def positions(self, dims: Dims) -> np.ndarray:
        """For each entry of a variable with `dims`, its flat position in a draw."""


class Factor(ABC):
    """A model at some parameters, given readings. It never changes."""

    @abstractmethod
    def log_density(self) -> Tensor:
        """That of the readings, with every constant. As a variable, it has a gradient."""

    def is_possible(self) -> Tensor:
        """For variables: whether the parameters pass the checks that no solve would fail."""
        return np.array(True)

    def corrected(self) -> "Factor":
        """The factor centred near the posterior mean, if that is not its mode."""
        return self

    def by_unit(self) -> np.ndarray:
        """Each unit's share of `log_density`."""
        return np.array([self.log_density()])

    def shares(self) -> Tensor:
        """`by_unit` as a variable, with no gradient."""
        return self.log_density()[None]

    @abstractmethod
    def moments(self, targets: Targets) -> tuple[Tensor, Tensor]:
        """The mean and the variance."""

    @abstractmethod
    def draw(self, targets: Targets, normals: Normals, count: int) -> Paths:
        """Joint draws, from arrays of `normals` that lead with `count`."""

    def path(self, targets: Targets, z: Tensor) -> Tensor:
        """One joint draw as a variable, from as many standard normals as `Solver.normals` says."""
        raise NotImplementedError

    def quick_path(self, targets: Targets, z: Tensor, spare: Tensor) -> Tensor:
        """A draw like `path`, by a quicker way that takes the normals of `Solver.spare_normals`."""
        return self.path(targets, z)

    def leave_one_out(self) -> tuple[Tensor, Tensor]:
        """For `Readings` of covariance Σ: Σ⁻¹(y − its mean) and Σ⁻¹'s diagonal, shaped like y."""
        raise NotImplementedError

    def one_step(self, targets: Targets | None) -> tuple[Tensor, Tensor]:
        """Each reading's residual and precision given the earlier ones, shaped like y."""
        raise NotImplementedError

    def as_sampled(self) -> tuple[float, float] | None:
        """The log density that a sampler sees, if it is found another way, and its slope.

        The slope is in the log of the process's amplitude.
        """
        return None


class Solver(ABC):
    """A model's prior, prepared for the pattern of its readings."""

    #: The entries of y that count. An exact reading that others imply may not.
    present: np.ndarray
    #: Whether all its factors' answers can be variables, and so can run in a compiled loop.
    takes_variables: ClassVar[bool] = True

    @abstractmethod
    def factorise(self, parameters: Parameters, readings: Readings | PseudoReadings) -> Factor:
        """Condition on the readings."""

    def integrate(
        self, parameters: Parameters, readings: PseudoReadings, whole: bool
    ) -> LaplaceStep:
        """A step of Laplace's method.

        Unless it is `whole`, the total is right only in being finite, and there is no variance.
        """
        raise NotImplementedError

    def coupled(self) -> "Solver":
        """The solver for pseudo-readings that couple the outputs in each row."""
        return self

    def certain(self, parameters: Parameters) -> Tensor | None:
        """The flat outputs, if the prior leaves them no doubt; not finite if it is impossible."""
        return None

    def drawn(self, targets: Targets, corrected: bool) -> np.ndarray | None:
        """Which targets are far from normal, if any can be. Only draws give their moments."""
        return None

    def simulate(self, parameters: Parameters, factor: Factor | None, normals: Normals) -> Tensor:
        """New outputs at the model's rows, as a variable. Flat directions come from `factor`."""
        raise NotImplementedError

    def normals(self, targets: Targets) -> int:
        """How many standard normals `Factor.path` takes."""
        raise NotImplementedError

    def spare_normals(self, targets: Targets, paths: int) -> int:
        """How many `Factor.quick_path` takes, if so many paths make that worthwhile; else 0."""
        return 0

    def explain(self, parameters: Parameters) -> None:
        """After a failure at these numbers, raise if its cause lies in the model."""
        return

    def guard(self, y: Tensor) -> Tensor:
        """`y` as a variable, with an error should it leave the pattern that this is made for."""
        return y

"""Predictions at times, as further rows of a recursion."""

from dataclasses import dataclass

import numpy as np
import xarray as xr

from pmde._inputs.frames import Frame, row_axis
from pmde._inputs.types import Coordinates, Dims
from pmde._model.contract import Targets
from pmde._model.time.problem import Problem
from pmde._model.time.system import System
from pmde._ops.arrays import Tensor, join


@dataclass(frozen=True, eq=False)
class Extension(Targets):
    """A problem whose first rows are the model's rows `kept`. Any further ones have no readings."""

    problem: Problem
    kept: np.ndarray
    index: np.ndarray  # the rows asked for
    blocks: list[int]
    states: bool = False

    @property
    def batch_size(self) -> int:
        return max(1, 2**22 // (len(self.problem.rows) * self.problem.system.shape.n))

    @property
    def normals(self) -> int:
        """The standard normals behind one path."""
        (n, _, _, d, *_), rows = self.problem.system.shape, self.problem.rows
        return len(rows) * n + len(rows.units) * d

    def split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Those normals as the smoother takes them."""
        (n, _, _, d, *_), rows = self.problem.system.shape, self.problem.rows
        first = len(rows) * n
        return z[:first].reshape((1, len(rows), n)), z[first:].reshape((1, len(rows.units), d))

    def pad(self, x: Tensor, width: int, filler: float) -> Tensor:
        """An array over the model's rows, as one over the problem's."""
        blank = np.full((len(self.problem.rows) - len(self.kept), width), filler)
        return join([x[self.kept], blank], axis=0)

    def project(self, system: System, states: Tensor, centred: bool = False) -> Tensor:
        """What was asked for, from states of shape (..., all rows, n)."""
        rows, states = self.problem.rows, states[..., self.index, :]
        if self.states:
            return states[..., system.states(self.blocks)]
        inputs, sets = rows.inputs[self.index], self.problem.sets[self.index]
        return system.output(states, inputs, sets, self.blocks, centred)

    def at_kept(self, system: System, states: np.ndarray) -> np.ndarray:
        """Each path's outputs at the rows `kept`, flat."""
        problem, count = self.problem, len(self.kept)
        inputs, sets = problem.rows.inputs[:count], problem.sets[:count]
        outputs = system.output(states[:, :count], inputs, sets, problem.terms)
        return outputs.reshape(len(states), -1)

    def wrap(self, array: np.ndarray, lead: Coordinates) -> xr.DataArray:
        array = array.reshape(*map(len, lead.values()), *self.shape)
        return self.problem.rows[self.index].wrap(array, lead, self.last)

    def positions(self, dims: Dims) -> np.ndarray:
        rows, positions = self.problem.rows, np.arange(np.prod(self.shape)).reshape(self.shape)
        frame = Frame(row_axis("at", None, len(self.index), rows.labels[self.index]))
        frame.outputs = frame.outputs if self.states else self.frame.outputs
        frame.check_dims(dims)
        order = frame.declare(dims)
        return positions[:, 0 if not self.last else slice(None) if order is None else order]

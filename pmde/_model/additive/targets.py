"""What is asked of a sum of effects: its value at the rows of a table, or each effect's own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Protocol, Self

import numpy as np
import pandas as pd
import xarray as xr

from pmde._inputs.frames import Frame
from pmde._inputs.types import Coordinates, Dims, Tensor
from pmde._model.additive.part import Sum
from pmde._model.contract import Parameters, Targets


class Route(Protocol):
    """How a solver reaches the values that are asked for."""

    @property
    def parameters(self) -> list[Tensor]:
        """What may hold variables."""

    def at(self, parameters: Sequence[Tensor]) -> Self:
        """The route with other `parameters`."""

    @property
    def size(self) -> int:
        """About how many numbers one path takes."""


@dataclass(frozen=True, eq=False)
class EffectRows(Targets):
    """The outputs of `whole` that follow those of the fit."""

    whole: Sum
    coefficients: Parameters  # those of `whole`
    route: Route
    index: pd.Index | None = None  # of the table

    @property
    def parameters(self) -> list[Tensor]:
        return [*self.coefficients, *self.route.parameters]

    def at(self, parameters: Parameters) -> "EffectRows":
        count = len(self.coefficients)
        route = self.route.at(parameters[count:])
        return replace(self, coefficients=parameters[:count], route=route)

    @property
    def batch_size(self) -> int:
        return max(1, 2**22 // self.route.size)

    def wrap(self, array: np.ndarray, lead: Coordinates) -> xr.DataArray:
        rows = np.arange(self.shape[0]) if self.index is None else self.index
        coords = {**lead, "row": rows, **self.last}
        return xr.DataArray(array.reshape(list(map(len, coords.values()))), coords, list(coords))

    def positions(self, dims: Dims) -> np.ndarray:
        frame = Frame(self.frame.rows, self.frame.outputs)
        frame.check_dims(dims)
        order, positions = frame.declare(dims), np.arange(np.prod(self.shape)).reshape(self.shape)
        return positions[:, 0 if not self.last else slice(None) if order is None else order]

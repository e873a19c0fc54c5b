"""Predictions of a field, as linear functionals of its values."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr
from scipy import sparse

from pmde._equations.monomials import Bind
from pmde._inputs.frames import Frame
from pmde._inputs.types import Coordinates, Dims, Tensor
from pmde._model.contract import Targets
from pmde._model.field.design import Design
from pmde._model.field.equation import DomainEquation


def spread(
    matrix: sparse.csr_array, count: int, chosen: Sequence[int] | None = None
) -> sparse.csr_array:
    """A matrix on one field's nodes, as one on the sum of the `chosen` among `count` fields."""
    blank = sparse.csr_array(matrix.shape)
    parts = [matrix if chosen is None or i in chosen else blank for i in range(count)]
    return sparse.hstack(parts, format="csr")


@dataclass(frozen=True, eq=False)
class Functionals(Targets):
    """The sum of the `chosen` terms, at the rows of `design`."""

    design: Design
    terms: tuple[DomainEquation, ...]
    chosen: list[int]
    #: What a solver has worked out for these rows, to serve every draw.
    prepared: dict[object, object] = field(default_factory=dict)

    @cached_property
    def entries(self) -> Design:
        """A row for each value."""
        return self.design.for_outputs(self.shape[1])

    @cached_property
    def matrix(self) -> sparse.csr_array:
        """The rows, over the values of one term after another."""
        return spread(self.entries.matrix, len(self.terms), self.chosen)

    def level(self, bind: Bind) -> Tensor:
        """The chosen terms' `mean` at the rows."""
        return self.entries.level(tuple(self.terms[i] for i in self.chosen), bind)

    @property
    def batch_size(self) -> int:
        return max(1, 2**23 // self.matrix.shape[1])

    def wrap(self, array: np.ndarray, lead: Coordinates) -> xr.DataArray:
        return self.design.wrap(array, lead, self.last)

    def positions(self, dims: Dims) -> np.ndarray:
        if (p := self.shape[1]) == 1:
            return self.design.layout(dims)
        rows = self.design.layout(None if dims is None else dims[:-1])
        order = Frame(self.frame.rows, self.frame.outputs).declare(dims and ("", dims[-1]))
        return rows[..., None] * p + (np.arange(p) if order is None else order)

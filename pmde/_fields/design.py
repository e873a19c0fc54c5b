"""Where a field is read: points, nodes, or a sparse matrix of linear functionals."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr
from scipy import sparse

from pmde._equations.domains import Domain, Graph
from pmde._fields.term import Bind, FieldTerm
from pmde._inputs.arrays import read_matrix
from pmde._ops.arrays import apply


@dataclass(frozen=True, eq=False)
class Design:
    """The rows are `matrix` times the field; results are labelled by the rest."""

    matrix: sparse.csr_array
    dims: tuple[str, ...]
    shape: tuple[int, ...]
    coords: dict[str, Any]
    functionals: bool = False

    @classmethod
    def read(cls, name: str, X: Any, domain: Domain) -> "Design":
        """Read X; None is the whole domain."""
        if X is None:
            identity = sparse.eye_array(domain.size, format="csr")
            coords = {dim: np.asarray(labels) for dim, labels in domain._coords.items()}
            return cls(identity, tuple(coords), domain.shape, coords)
        if sparse.issparse(X):
            matrix = read_matrix(name, X)
            if matrix.shape[1] != domain.size:
                raise ValueError(
                    f"{name} has {matrix.shape[1]} columns for {domain.size} nodes. Give one for "
                    "each."
                )
            return cls(matrix, ("point",), matrix.shape[:1], {}, functionals=True)
        matrix, coords = domain._locate(name, X)
        dim = "node" if isinstance(domain, Graph) else "point"
        return cls(matrix, (dim,), matrix.shape[:1], {key: (dim, x) for key, x in coords.items()})

    def __len__(self) -> int:
        return self.matrix.shape[0]

    def level(self, terms: tuple[FieldTerm, ...], bind: Bind) -> Any:
        """The terms' `mean` at the rows."""
        weights = self.matrix.sum(axis=1) if self.functionals else np.ones(len(self))
        return sum(
            bind(term.mean).sum() * weights
            if np.prod(term.mean.shape) == 1
            else apply(self.matrix, bind(term.mean).ravel())
            for term in terms
        )

    def wrap(self, array: np.ndarray, lead: dict[str, Any]) -> xr.DataArray:
        """Label an array whose axes are `lead` and then the rows."""
        shape = (*map(len, lead.values()), *self.shape)
        return xr.DataArray(array.reshape(shape), {**lead, **self.coords}, (*lead, *self.dims))

"""The root of a sparse precision."""

import numpy as np

from pmde._ops.arrays import Tensor, scatter
from pmde._ops.compiled import CompiledOp, Variables
from pmde._ops.sparse_tensor import SparseTensor
from pmde._solvers.sparse import cholesky
from pmde._solvers.sparse.symbolic import Size


class CholeskyReverse(CompiledOp[Tensor]):
    """The gradient of `Cholesky`."""

    function = cholesky.cholesky_reverse


class Cholesky(CompiledOp[Tensor]):
    """A lower triangle's entries to those of its factor."""

    function = cholesky.cholesky

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Variables) -> Variables:
        back = CholeskyReverse(self.sizes)(*inputs[:2], *outputs, *cotangents)
        return self.gradients(inputs, lower=back)


def root_of(a: SparseTensor, b: SparseTensor, limit: float) -> tuple[SparseTensor, Tensor]:
    """The square R with RᵀR = aᵀb + bᵀa, and log det RᵀR; NaN unless it is positive definite."""
    n, pairs = a.width, a.by_row(b)
    triangle, position = cholesky.triangle_of(a.pattern() + b.pattern(), limit)
    low, high = np.sort(position[np.array(np.divmod(pairs.columns, n))], axis=0)
    keys = np.repeat(np.arange(n), np.diff(triangle.starts)) * n + triangle.rows
    places, count = np.searchsorted(keys, low * n + high), len(keys)
    lower = scatter(pairs.data * (1.0 + (low == high)), places, count)
    L = Cholesky(Size(n, 0)).run(triangle, lower)
    entries = keys // n, np.argsort(position)[triangle.rows], np.arange(count)
    return SparseTensor.place((n, n), entries, L, count), 2 * np.log(L[triangle.starts[:-1]]).sum()

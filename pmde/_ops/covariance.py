"""The Ops behind `cov_func`, as functions of numbers or variables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.gradient import disconnected_type

from pmde._ops.arrays import module
from pmde._ops.kernel import KernelOp, is_used
from pmde._ops.sparse import LeastSquares, Solution, entry_places
from pmde._solvers.covariance import products
from pmde._solvers.sparse import least_squares as solver
from pmde._solvers.sparse.analysis import Plan, Size

_UNSIZED = products.Unsized()


class Gram(KernelOp):
    """Covariances along a chain."""

    kernel = products.gram
    results = "f2"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [(shapes[3][0], shapes[4][0])]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        known = _GramReverse(_UNSIZED)(*inputs, cotangents[0])
        return self.gradients(inputs, dict(enumerate(known)))


class _GramReverse(KernelOp):
    kernel = products.gram_reverse
    results = "f3 f2 f2"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return shapes[:3]


def gram(*arrays: Any) -> Any:
    """`pmde._solvers.covariance.products.gram`."""
    return products.gram(_UNSIZED, *arrays)[0] if module(*arrays) is np else Gram(_UNSIZED)(*arrays)


class _SampledProduct(KernelOp):
    kernel = products.sampled_product
    results = "f1"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [shapes[2]]


class Responses(LeastSquares):
    """(SᵀS)⁻¹ times many loads, with a gradient for S and for the loads."""

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False, i in (7, 9), *[False] * 5] for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        known = {}
        if is_used(cotangents[1]):
            pattern, product = entry_places(*inputs[:3]), _SampledProduct(_UNSIZED)
            there = Solution(*outputs)
            back = Solution(*self(*inputs[:9], cotangents[1], *inputs[10:]))
            gs = product(there.e, back.x, *pattern) + product(back.e, there.x, *pattern)
            known = {7: gs, 9: back.x}
        gradients = self.gradients(inputs, known)
        return [g if i in known else disconnected_type() for i, g in enumerate(gradients)]


def responses(plan: tuple[Size, Plan], s: Any, loads: Any) -> tuple[Any, Any]:
    """Each row of `loads` times (SᵀS)⁻¹, and whether the solve worked."""
    (size, tables), xp, none = plan, module(s, loads), np.zeros(0)
    B, g = (xp.zeros((loads.shape[0], k), dtype="float64") for k in (len(tables.starts) - 1, 0))
    no_rows = np.zeros((0, size.n))
    arrays = *tables, s, B, loads, no_rows, none, g, none, none, no_rows
    report, x, *_ = solver.least_squares(size, *arrays) if xp is np else Responses(size)(*arrays)
    return x, report[solver.LOSS] < 1

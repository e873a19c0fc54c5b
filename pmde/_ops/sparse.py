"""The fields' solvers as Ops, and as functions of numbers or variables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type

from pmde._ops.arrays import module
from pmde._ops.kernel import KernelOp, is_used
from pmde._solvers.fourier import hartley as fourier
from pmde._solvers.sparse import least_squares as solver
from pmde._solvers.sparse.analysis import Plan, Size


class Solution(NamedTuple):
    """The results of `pmde._solvers.sparse.least_squares.least_squares`."""

    report: Any
    x: Any
    e: Any
    alpha: Any
    TZ: Any
    diagonal: Any


class LeastSquares(KernelOp):
    """The report has a gradient if T is S. The solution of a single problem has one too."""

    kernel = solver.least_squares
    results = "f1 f2 f2 f2 f1 f1"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        _, B, _, _, tau, g, t = shapes[7:]
        return [(3,), (B[0], self.sizes[0]), B, g, t, tau]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[i in (7, 8, 11, 12)] * 6 for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        if any(map(is_used, cotangents[2:])):
            return self.gradients(inputs, {})
        starts, columns, position = (x.data for x in inputs[:3])
        rows = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        columns = np.argsort(position)[columns]
        s, B, _, G, tau, g, t = inputs[7:]
        _, x, e, alpha, TZ, diagonal = outputs
        gs, gB, gtau, gg = (v.zeros_like() for v in (s, B, tau, g))
        if is_used(cotangents[0]):
            logdet, squares = cotangents[0][solver.LOGDET], cotangents[0][solver.SQUARES]
            gs -= 2 * squares * e[0][rows] * x[0][columns]
            if t.type.shape != (0,):
                gs += 2 * logdet * TZ
            gB, gg = 2 * squares * e, 2 * squares * alpha
            gtau = logdet * diagonal - squares * alpha[0] ** 2
        if is_used(cotangents[1]):
            zeros = B.zeros_like(), cotangents[1], G, tau, g.zeros_like(), np.zeros(0)
            back = Solution(*self(*inputs[:8], *zeros))
            gs += e[0][rows] * back.x[0][columns] + back.e[0][rows] * x[0][columns]
            gB, gg, gtau = gB - back.e, gg - back.alpha, gtau + back.alpha[0] * alpha[0]
        known = {7: gs, 8: gB, 11: gtau, 12: gg}
        return [
            pt.specify_shape(known[i], v.type.shape) if i in known else disconnected_type()
            for i, v in enumerate(inputs)
        ]


def least_squares(
    plan: tuple[Size, Plan],
    s: Any,
    B: Any,
    *,
    t: Any = None,
    dense: tuple[np.ndarray, Any, Any] | None = None,
    loads: np.ndarray | None = None,
) -> Solution:
    """Call the kernel now, or symbolically if an argument is a variable. `dense` is (G, τ, g)."""
    size, none = plan[0], np.zeros((0, plan[0].n))
    G, tau, g = dense or (none, np.zeros(0), B[:, :0])
    arrays = s, B, none if loads is None else loads, G, tau, g, np.zeros(0) if t is None else t
    if module(*arrays) is np:
        return Solution(*solver.least_squares(size, *plan[1], *arrays))
    return Solution(*LeastSquares(size)(*plan[1], *arrays))


class Hartley(KernelOp):
    """The transform is linear and symmetric, so it is its own reverse pass."""

    kernel = fourier.hartley
    results = "f1"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return shapes

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        return self.gradients(inputs, {0: self(cotangents[0])})


def hartley(shape: tuple[int, ...], x: Any) -> Any:
    """Transform the flattened values of a grid."""
    cells = fourier.Cells(*shape)
    return fourier.hartley(cells, x)[0] if module(x) is np else Hartley(cells)(x)

"""The fields' solvers as Ops, and as functions of numbers or variables."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import disconnected_type
from pytensor.graph import Constant, Variable

from pmde._ops.arrays import Array, module, scatter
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
    draws: Any


def entry_places(starts: Variable, columns: Variable, position: Variable) -> tuple[Array, Array]:
    """The row and the unknown of each of S's entries, from the first tables of a plan.

    The tables are constants, except where `Blockwise` differentiates a stand-in for its core.
    """
    tables = starts, columns, position
    if all(isinstance(table, Constant) for table in tables):
        starts, columns, position = (table.data for table in tables)
    xp = module(starts, columns, position)
    rows = xp.searchsorted(starts, np.arange(tables[1].type.shape[0]), side="right") - 1
    return rows, xp.argsort(position)[columns]


class LeastSquares(KernelOp):
    """The report has a gradient if T is S. The solution of a single problem has one too."""

    kernel = solver.least_squares
    results = "f1 f2 f2 f2 f1 f1 f2"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        _, B, _, _, tau, g, t, _, normals = shapes[7:]
        return [(3,), (B[0], self.sizes[0]), B, g, t, tau, (normals[0], self.sizes[0])]

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[i in (7, 8, 9, 11, 12, 14)] * 7 for i in range(len(node.inputs))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        if any(map(is_used, cotangents[2:])):
            return self.gradients(inputs, {})
        rows, columns = entry_places(*inputs[:3])
        s, B, loads, G, tau, g, t, weights, normals = inputs[7:]
        _, x, e, alpha, TZ, diagonal, _ = outputs
        gs, gB, gtau, gg = (v.zeros_like() for v in (s, B, tau, g))
        gloads, gweights = x.zeros_like(), e[0].zeros_like()
        weighted = weights.type.shape != (0,)
        if is_used(cotangents[0]):
            logdet, squares = cotangents[0][solver.LOGDET], cotangents[0][solver.SQUARES]
            gs -= 2 * squares * e[0][rows] * x[0][columns]
            gloads, gweights = -2 * squares * x, squares * e[0] ** 2
            if t.type.shape != (0,):
                gs += 2 * logdet * TZ
                gweights += logdet * scatter(TZ * s, rows, inputs[0].type.shape[0] - 1)
            gB, gg = 2 * squares * e, 2 * squares * alpha
            gtau = logdet * diagonal - squares * alpha[0] ** 2
        if is_used(cotangents[1]):
            zeros = B.zeros_like(), cotangents[1], G, tau, g.zeros_like(), np.zeros(0)
            back = Solution(*self(*inputs[:8], *zeros, weights, normals[:0]))
            gs += e[0][rows] * back.x[0][columns] + back.e[0][rows] * x[0][columns]
            gB, gg, gtau = gB - back.e, gg - back.alpha, gtau + back.alpha[0] * alpha[0]
            gloads, gweights = gloads + back.x, gweights - e[0] * back.e[0]
        known = {
            7: gs * weights[rows] if weighted else gs,
            8: gB * weights if weighted else gB,
            9: gloads if loads.type.shape[0] != 0 else loads.zeros_like(),
            11: gtau,
            12: gg,
            14: gweights if weighted else weights.zeros_like(),
        }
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
    loads: Any = None,
    weights: Any = None,
    normals: Any = None,
) -> Solution:
    """Call the kernel now, or symbolically if an argument is a variable. `dense` is (G, τ, g)."""
    size, none = plan[0], np.zeros((0, plan[0].n))
    G, tau, g = dense or (none, np.zeros(0), B[:, :0])
    loads = none if loads is None else loads
    normals = np.zeros((0, size.n + len(G))) if normals is None else normals
    t, weights = (np.zeros(0) if x is None else x for x in (t, weights))
    arrays = s, B, loads, G, tau, g, t, weights, normals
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

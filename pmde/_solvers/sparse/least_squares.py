"""The Gaussian integral of exp(−½(Sx − b)ᵀW(Sx − b)) for sparse S, with a few dense rows beside it.

W is diagonal, and its weights may have any sign as long as SᵀWS is positive definite. A dense row
G[j] reads g[j] with variance τ[j]. That may be 0, a constraint, or negative, which takes a row of S
away again. They enter through the small matrix M = G(SᵀWS)⁻¹Gᵀ + diag τ.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, allocating, inner, returned
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse import banded, blas, supernodal
from pmde._solvers.sparse.symbolic import STACK, Plan, Size

# The entries of the report.
LOGDET, SQUARES, LOSS = range(3)
_MISFIT = "The data no longer fit the field's rows. Build the model again."


class Problem(NamedTuple):
    """The numbers of c problems that share S, which is m × n, and k dense rows."""

    s: Annotated[Floats, "entries"]  # of S, on the plan's pattern
    B: Annotated[Floats, "c, m"]
    loads: Annotated[Floats, "c | 0, n"]  # added to each SᵀWb
    G: Annotated[Floats, "k, n"]
    tau: Annotated[Floats, "k"]
    g: Annotated[Floats, "c, k"]
    t: Annotated[Floats, "inverted = entries | 0"]  # of T, on the same pattern
    weights: Annotated[Floats, "m | 0"]  # if empty, W is I
    normals: Annotated[Floats, "draws, n + k"]
    factor: Annotated[Floats, "panels + 1 | 0"]  # from `factor_of`, if it is at hand


class Solution(NamedTuple):
    """Z is the covariance of x, dense rows included.

    The report has log det SᵀWS + log |det M|, the first problem's sum of squares less 2·load·x, and
    an estimate of the rounding error in the first. If the solve fails, all three are inf, the draws
    NaN and the rest 0.
    """

    report: Annotated[Floats, "3"]
    x: Annotated[Floats, "c, n"]
    e: Annotated[Floats, "c, m"]  # b − Sx
    alpha: Annotated[Floats, "c, k"]  # M⁻¹(g − G·the solution without dense rows)
    TZ: Annotated[Floats, "inverted"]  # T·Z on the pattern
    diagonal: Annotated[Floats, "k"]  # of M⁻¹
    draws: Annotated[Floats, "draws, n"]  # from N(0, Z)


@allocating
def _solve_sparse(
    size: Size,
    plan: Plan,
    problem: Problem,
    weights: Annotated[Floats, "m"],
    X: Annotated[Floats, "c + k, n"],
    noise: Annotated[Floats, "draws, n"],
    TZ: Annotated[Floats, "entries | 0"],
) -> tuple[float, float]:
    """Turn the loads in X into solutions, the first of them with the right-hand sides B too.

    The standard normals in the rows of `noise` become draws of covariance (SᵀWS)⁻¹.
    """
    s, B, t = problem.s, problem.B, problem.t
    if size.band:
        R, rotated = np.zeros((size.n, size.band)), np.zeros((len(B), size.n))
        logdet = banded.factorise(plan, s, weights, B, R, rotated)
        banded.substitute(R, X, True)
        for k in range(len(B)):
            for i in range(size.n):
                X[k, i] += rotated[k, i]
        banded.substitute(R, X, False)
        banded.substitute(R, noise, False)
        return logdet, banded.times_inverse(plan, R, s, weights, t, TZ) if len(t) else 0.0

    given, stack = problem.factor, np.empty(plan.table[-1, STACK] + 1)
    L = np.zeros(0 if len(given) else size.panels)
    logdet = given[-1] if len(given) else supernodal.factorise(plan, s, weights, L, stack)
    if not np.isfinite(logdet):
        return logdet, np.inf
    for k in range(len(B)):
        for row in range(len(plan.starts) - 1):
            load = weights[row] * B[k, row]
            for a in range(np.uint64(plan.starts[row]), np.uint64(plan.starts[row + 1])):
                X[k, np.uint64(plan.columns[a])] += s[a] * load
    for turn in range(3):
        supernodal.substitute(plan, given if len(given) else L, X if turn < 2 else noise, turn == 0)
    if not len(t):
        return logdet, 0.0
    L = given.copy() if len(given) else L
    supernodal.invert(plan, L, stack)
    return logdet, supernodal.times_inverse(plan, L, s, weights, t, TZ)


@inner
def _dot(a: Annotated[Floats, "n"], b: Annotated[Floats, "n"]) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def _condition(
    G: Annotated[Floats, "k, n"],
    tau: Annotated[Floats, "k"],
    Y: Annotated[Floats, "k, n"],
    noise: Annotated[Floats, "draws, n"],
    normals: Annotated[Floats, "draws, n + k"],
) -> bool:
    """Apply the dense rows one by one to the draws in `noise`; return whether the result is proper.

    Y holds the covariance times each row of G, and is overwritten. The last columns of `normals`
    belong to the rows. Those of negative τ add variance, and come last.
    """
    k, n = G.shape
    for turn in range(2 * k):
        j, late = turn % k, turn >= k
        if (tau[j] < 0) != late:
            continue
        if interrupted(turn, n * (k + len(noise))):
            return False
        variance = _dot(G[j], Y[j]) + tau[j]
        if not (variance < 0 if late else variance > 0):
            return False
        for draw in range(len(noise)):
            z = normals[draw, n + j]
            if late:
                share = z / np.sqrt(-variance)
            else:
                share = (np.sqrt(tau[j]) * z - _dot(G[j], noise[draw])) / variance
            for i in range(n):
                noise[draw, i] += share * Y[j, i]
        for other in range(k):
            if (k * (tau[other] < 0) + other) > turn:
                share = _dot(G[j], Y[other]) / variance
                for i in range(n):
                    Y[other, i] -= share * Y[j, i]
    return True


@allocating
def _invert(M: Annotated[Floats, "k, k"], scales: Annotated[Floats, "k"]) -> float:
    """Overwrite M with its inverse, and return log |det M|. `scales` are the sizes of its rows."""
    k, logdet = len(M), 0.0
    for i in range(k):
        for j in range(k):
            M[i, j] /= scales[i] * scales[j]
    swaps, work = np.empty(k, np.int32), np.empty(64 * k)
    blas.getrf((k, k, M, k, swaps))
    for i in range(k):
        logdet += np.log(abs(M[i, i])) + 2 * np.log(scales[i])
    blas.getri((k, M, k, swaps, work, len(work)))
    for i in range(k):
        for j in range(k):
            M[i, j] /= scales[i] * scales[j]
    return logdet


@Compiled
def factor_of(
    size: Size, plan: Plan, s: Annotated[Floats, "entries"], weights: Annotated[Floats, "m"]
) -> Annotated[Floats, "panels + 1"]:
    """The supernodal factor of SᵀWS, and then its log determinant."""
    if len(s) != len(plan.columns) or len(weights) != len(plan.starts) - 1:
        raise ValueError(_MISFIT)
    L = np.zeros(size.panels + 1)
    L[-1] = supernodal.factorise(plan, s, weights, L, np.empty(plan.table[-1, STACK] + 1))
    return L


@Compiled
def least_squares(size: Size, plan: Plan, problem: Problem) -> Solution:
    """Solve for each row of B and g."""
    starts, columns, position = plan.starts, plan.columns, plan.position
    s, B, loads, G, tau, g, t, weights, normals, _ = problem
    n, c, k = size.n, len(B), len(G)
    fits = len(s) == len(columns) and B.shape[1] == len(starts) - 1 and len(weights) < len(starts)
    if not fits or g.shape[1] != k or len(tau) != k or normals.shape[1] != n + k:
        raise ValueError(_MISFIT)
    if max(c + 64 * k, len(normals)) > blas.LARGEST:
        raise ValueError("The number of draws is past BLAS's 32 bits. Ask for fewer at a time.")
    X, dense, TZ = np.zeros((c + k, n)), np.empty((k, n)), np.zeros(len(t))
    for i in range(n):
        for j in range(len(loads)):
            X[j, position[i]] = loads[j, i]
        for j in range(k):
            X[c + j, position[i]] = dense[j, position[i]] = G[j, i]
    noise, signed, W = np.empty((len(normals), n)), False, np.ones(len(starts) - 1)
    for draw in range(len(normals)):
        for i in range(n):
            noise[draw, i] = normals[draw, i]
    for row in range(len(weights)):
        W[row], signed = weights[row], signed or weights[row] < 0
    logdet, growth = _solve_sparse(size, plan, problem, W, X, noise, TZ)
    if (signed or len(noise)) and not _condition(dense, tau, X[c:].copy(), noise, normals):
        logdet = np.nan

    alpha, diagonal, squares = np.zeros((c, k)), np.zeros(k), 0.0
    if k:
        M, gaps, scales, Y = np.empty((k, k)), g.copy(), np.empty(k), X[c:]
        blas.gemm_transposed((k, k, n, 1.0, dense, n, Y, n, 0.0, M, k))
        blas.gemm_transposed((k, c, n, -1.0, dense, n, X, n, 1.0, gaps, k))
        for j in range(k):
            scales[j] = np.sqrt(M[j, j] + abs(tau[j]))
            M[j, j] += tau[j]
        logdet += _invert(M, scales)
        blas.gemm((k, c, k, 1.0, M, k, gaps, k, 0.0, alpha, k))
        blas.gemm((n, c, k, 1.0, Y, n, alpha, k, 1.0, X, n))
        blas.gemm((n, k, k, 1.0, Y, n, M, k, 0.0, dense, n))
        for j in range(k):
            diagonal[j] = M[j, j]
            squares += tau[j] * alpha[0, j] ** 2
            for row in range(len(starts) - 1 if len(t) else 0):
                along = 0.0
                for a in range(starts[row], starts[row + 1]):
                    along += t[a] * Y[j, columns[a]]
                for a in range(starts[row], starts[row + 1]):
                    TZ[a] -= along * dense[j, columns[a]]

    x, e, draws = np.empty((c, n)), np.empty(B.shape), np.empty(noise.shape)
    for j in range(len(noise)):
        for i in range(n):
            draws[j, i] = noise[j, position[i]]
    for j in range(c):
        for i in range(n):
            x[j, i] = X[j, position[i]]
            squares -= 2 * loads[0, i] * x[0, i] if j == 0 and len(loads) else 0.0
        for row in range(len(starts) - 1):
            left = B[j, row]
            for a in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                left -= s[a] * X[j, np.uint64(columns[a])]
            e[j, row] = left
            squares += W[row] * left**2 if j == 0 else 0.0
    report = np.array([logdet, squares, growth * 2.0**-53])
    # With an error of 1 or more, the problem is singular as far as doubles can tell.
    if not (np.isfinite(logdet + squares) and report[LOSS] < 1):
        report[:] = np.inf
        x[:], e[:], alpha[:], TZ[:], diagonal[:] = 0.0, 0.0, 0.0, 0.0, 0.0
        draws[:] = np.nan
    return returned(Solution(report, x, e, alpha, TZ, diagonal, draws))

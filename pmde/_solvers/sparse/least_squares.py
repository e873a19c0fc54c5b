"""The Gaussian integral of exp(−½‖Sx − b‖²) for sparse S, with a few dense rows beside it.

A dense row G[j] reads g[j] with variance τ[j]. That may be 0, a constraint, or negative, which
takes a row of S away again. They enter through the small matrix M = G(SᵀS)⁻¹Gᵀ + diag τ.
"""

import numpy as np

from pmde._solvers.jit import allocating, kernel
from pmde._solvers.sparse import banded, blas, supernodal
from pmde._solvers.sparse.analysis import PANEL, STACK, Plan, Size

# The entries of the report.
LOGDET, SQUARES, LOSS = range(3)


@allocating
def _solve_sparse(
    size: Size,
    plan: Plan,
    s: np.ndarray,
    B: np.ndarray,
    X: np.ndarray,
    t: np.ndarray,
    TZ: np.ndarray,
) -> tuple[float, float]:
    """Turn the loads in X into solutions, the first of them with the right-hand sides B too."""
    if size.band:
        R, rotated = np.zeros((size.n, size.band)), np.zeros((len(B), size.n))
        logdet = banded.factorise(plan, s, B, R, rotated)
        banded.substitute(R, X, True)
        for k in range(len(B)):
            for i in range(size.n):
                X[k, i] += rotated[k, i]
        banded.substitute(R, X, False)
        return logdet, banded.times_inverse(plan, R, s, t, TZ) if len(t) else 0.0

    L, stack = np.zeros(plan.table[-1, PANEL]), np.empty(plan.table[-1, STACK] + 1)
    logdet = supernodal.factorise(plan, s, L, stack)
    if not np.isfinite(logdet):
        return logdet, np.inf
    for k in range(len(B)):
        for row in range(len(plan.starts) - 1):
            for a in range(plan.starts[row], plan.starts[row + 1]):
                X[k, plan.columns[a]] += s[a] * B[k, row]
    supernodal.solve(plan, L, X)
    if not len(t):
        return logdet, 0.0
    supernodal.invert(plan, L, stack)
    return logdet, supernodal.times_inverse(plan, L, s, t, TZ)


@allocating
def _invert(M: np.ndarray, scales: np.ndarray) -> float:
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


@kernel("i1 i1 i1 i2 i1 i1 i1 f1 f2 f2 f2 f1 f2 f1")
def least_squares(
    size: Size,
    starts: np.ndarray,
    columns: np.ndarray,
    position: np.ndarray,
    table: np.ndarray,
    rows: np.ndarray,
    relative: np.ndarray,
    pairs: np.ndarray,
    s: np.ndarray,
    B: np.ndarray,
    loads: np.ndarray,
    G: np.ndarray,
    tau: np.ndarray,
    g: np.ndarray,
    t: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Solve for each row of B and g. `s` and `t` are the entries of S and T, on one pattern.

    `loads` is empty, or has a row to add to each Sᵀb. With an empty `t` nothing is inverted. Z is
    the covariance of x, dense rows included.

    Returns
    -------
    report
        log det SᵀS + log |det M|, the first problem's sum of squares, and an estimate of the
        rounding error in the first. If the solve fails, all are inf and the other results 0.
    x, e, alpha
        For each problem: the solution, b − Sx, and M⁻¹(g − G·the solution without dense rows).
    TZ
        T·Z on the pattern.
    diagonal
        Of M⁻¹.
    """
    plan, n, c, k = (
        Plan(starts, columns, position, table, rows, relative, pairs),
        size.n,
        len(B),
        len(G),
    )
    if len(s) != len(columns) or B.shape[1] != len(starts) - 1 or g.shape[1] != k or len(tau) != k:
        raise ValueError("The data no longer fit the field's rows. Build the model again.")
    X, dense, TZ = np.zeros((c + k, n)), np.empty((k, n)), np.zeros(len(t))
    for i in range(n):
        for j in range(len(loads)):
            X[j, position[i]] = loads[j, i]
        for j in range(k):
            X[c + j, position[i]] = dense[j, position[i]] = G[j, i]
    logdet, growth = _solve_sparse(size, plan, s, B, X, t, TZ)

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

    x, e = np.empty((c, n)), B.copy()
    for j in range(c):
        for i in range(n):
            x[j, i] = X[j, position[i]]
        for row in range(len(starts) - 1):
            for a in range(starts[row], starts[row + 1]):
                e[j, row] -= s[a] * X[j, columns[a]]
            squares += e[j, row] ** 2 if j == 0 else 0.0
    report = np.array([logdet, squares, growth * 2.0**-53])
    # With an error of 1 or more, the problem is singular as far as doubles can tell.
    if not (np.isfinite(logdet + squares) and report[LOSS] < 1):
        report[:] = np.inf
        x[:], e[:], alpha[:], TZ[:], diagonal[:] = 0.0, 0.0, 0.0, 0.0, 0.0
    return report, x, e, alpha, TZ, diagonal

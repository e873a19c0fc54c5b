"""Square roots of covariances that may be singular."""

import math

import numpy as np

from pmde._jit import inline, inner
from pmde._jit.small import clear

# What is left of a variance after elimination is rounding error below this share of it.
RANK = 1e-14
# A variance that elimination takes this far below zero shows that a pivot was too small.
OVERSHOOT = 1e-12


@inline
def _eliminate(
    Q: np.ndarray, L: np.ndarray, pivots: np.ndarray, left: np.ndarray, threshold: float
) -> bool:
    """Take the first pivot above `threshold` times the best; returns whether none overshot."""
    n, sound = len(Q), True
    clear(L)
    for i in range(n):
        left[0, i], pivots[0, i] = Q[i, i], -1.0
        if not np.isfinite(Q[i, i]):
            L[i, i] = np.nan
            return True
    for turn in range(n):
        best = 0.0
        for i in range(n):
            if left[0, i] > 0:
                best = max(best, left[0, i] / Q[i, i])
        if best <= RANK:
            break
        j, least = 0, max(threshold * best, RANK / 2)
        while j < n - 1 and not (left[0, j] > 0 and left[0, j] >= least * Q[j, j]):
            j += 1
        pivots[0, turn] = j
        root = np.sqrt(left[0, j])
        left[0, j] = -np.inf
        for i in range(n):
            if left[0, i] > -np.inf:
                entry = Q[i, j]
                for column in range(n):
                    entry -= L[i, column] * L[j, column]
                entry /= root
                if entry**2 > left[0, i] + OVERSHOOT * Q[i, i] and Q[i, i] > 0:
                    sound, entry = False, math.copysign(np.sqrt(max(left[0, i], 0.0)), entry)
                L[i, j] = entry
                left[0, i] -= entry**2
        L[j, j] = root
    return sound


@inner
def cholesky(Q: np.ndarray, L: np.ndarray, pivots: np.ndarray, left: np.ndarray) -> None:
    """Write L with LLᵀ = Q, for a positive semi-definite Q. `left` is a row of work space.

    Column j belongs to state j, and is zero if that state has no variance of its own. States are
    eliminated in their own order, which keeps L smooth in Q, unless one is nearly spent while
    another is not. If small pivots then amplify Q's rounding, as at high orders, it starts again
    with the largest. The row `pivots` receives the order, and −1 past the rank.
    """
    for threshold in (1e-7, 0.5):
        if _eliminate(Q, L, pivots, left, threshold):
            break


@inner
def cholesky_reverse(L: np.ndarray, pivots: np.ndarray, gL: np.ndarray, gQ: np.ndarray) -> None:
    """Write the symmetric gradient for Q, given the gradient for `cholesky`'s L."""
    n = len(L)
    clear(gQ)
    for turn in range(n - 1, -1, -1):
        j = int(pivots[0, turn])
        if j < 0:
            continue
        # This turn made the column l = Q[:, j] / √Q[j, j] and passed on Q − llᵀ.
        for i in range(n):
            for other in range(n):
                gL[i, j] -= 2.0 * gQ[i, other] * L[other, j]
        for earlier in range(turn):
            gL[int(pivots[0, earlier]), j] = 0.0
        along = 0.0
        for i in range(n):
            along += gL[i, j] * L[i, j]
            gQ[i, j] += 0.5 * gL[i, j] / L[j, j]
            gQ[j, i] += 0.5 * gL[i, j] / L[j, j]
        gQ[j, j] -= 0.5 * along / L[j, j] ** 2


@inline
def rotate(X: np.ndarray, row: int, keep: int, drop: int) -> None:
    """Rotate two columns so that ``X[row, drop]`` is 0. Both must be 0 above `row`."""
    a, b = X[row, keep], X[row, drop]
    if not abs(b) < 1e-290:
        length = np.sqrt(a * a + b * b)
        if not 1e-140 < length < 1e140:
            length = math.hypot(a, b)
        cosine, sine = a / length, b / length
        for i in range(row + 1, len(X)):
            u, v = X[i, keep], X[i, drop]
            X[i, keep], X[i, drop] = cosine * u + sine * v, cosine * v - sine * u
        X[row, keep] = length
    X[row, drop] = 0.0


@inner
def triangulate(X: np.ndarray, first: int, n: int) -> None:
    """Rotate the columns of X from `first` on, until its n × n block there is all its rows hold."""
    for i in range(first, first + n):
        for j in range(i + 1, X.shape[1]):
            rotate(X, i, i, j)


@inner
def choose_rows(L: np.ndarray, scales: np.ndarray, chosen: np.ndarray) -> None:
    """Mark with 1 the rows of some R that follow more precisely from LᵀR, which has size 1.

    R's rows come from terms of the sizes in the row `scales`, which this lowers to match.
    """
    for j in range(len(L) - 1, -1, -1):
        terms = 1.0
        for i in range(len(L)):
            terms += abs(L[i, j]) * scales[0, i] if i != j else 0.0
        chosen[0, j] = terms < abs(L[j, j]) * scales[0, j]
        if chosen[0, j]:
            scales[0, j] = terms / abs(L[j, j])


@inner
def back_substitute(L: np.ndarray, chosen: np.ndarray, whitened: np.ndarray, R: np.ndarray) -> None:
    """Solve LᵀR = `whitened` for the rows of R that `choose_rows` has marked."""
    for j in range(len(L) - 1, -1, -1):
        for column in range(R.shape[1] if chosen[0, j] else 0):
            entry = whitened[j, column]
            for i in range(len(L)):
                entry -= L[i, j] * R[i, column] if i != j else 0.0
            R[j, column] = entry / L[j, j]

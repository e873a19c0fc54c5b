"""Givens QR of a banded S. It never forms SᵀS, which on a fine 1-D grid has no digits left.

Row i of the triangular factor is stored from its diagonal on: ``R[i, j]`` is entry (i, i + j).
"""

import math
from typing import Annotated

import numpy as np

from pmde._jit import Floats, allocating, inline, inner
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse.symbolic import Plan


@inline
def _turn(a: np.ndarray, b: np.ndarray, cosine: float, sine: float) -> None:
    for j in range(len(a)):
        a[j], b[j] = cosine * a[j] + sine * b[j], cosine * b[j] - sine * a[j]


@inline
def _absorb(
    R: Annotated[Floats, "n, band"],
    X: Annotated[Floats, "c, n"],
    first: int,
    entries: Annotated[Floats, "twice_band"],
    b: Annotated[Floats, "c"],
) -> None:
    """Rotate a row that starts at column `first`, with its right-hand sides `b`, into R and X."""
    for j in range(min(R.shape[1], len(R) - first)):
        if entries[j] != 0:
            length = math.hypot(R[first + j, 0], entries[j])
            cosine, sine = R[first + j, 0] / length, entries[j] / length
            _turn(R[first + j], entries[j:], cosine, sine)
            _turn(X[: len(b), first + j], b, cosine, sine)


@inline
def _subtract(a: np.ndarray, b: np.ndarray, ratio: float) -> None:
    """A hyperbolic rotation, which keeps aᵀa − bᵀb, in the form that is numerically stable."""
    root = np.sqrt((1 - ratio) * (1 + ratio))
    for j in range(len(a)):
        a[j] = (a[j] - ratio * b[j]) / root
        b[j] = root * b[j] - ratio * a[j]


@allocating
def factorise(
    plan: Plan,
    s: Annotated[Floats, "entries"],
    weights: Annotated[Floats, "m"],
    B: Annotated[Floats, "c, m"],
    R: Annotated[Floats, "n, band"],
    X: Annotated[Floats, "c, n"],
) -> float:
    """Write R, which starts as zeros, and add R⁻ᵀSᵀWb to the row of X for each row b of B.

    Returns log det SᵀWS, or NaN unless it is positive definite. Rows of negative weight gather in
    a triangle of their own, whose top row is taken from R's as soon as both are complete.
    """
    n, band = R.shape
    signed = False
    for weight in weights:
        signed |= weight < 0
    N, Y = np.zeros((n * signed, band)), np.zeros((len(B), n * signed))
    entries, right, pending, logs = np.zeros(2 * band), np.empty(len(B)), 0, 0.0
    for i in range(n):
        if interrupted(i, band * (band + len(B))):
            return np.nan
        while pending < len(plan.rows):
            row = plan.rows[pending]
            start, end = plan.starts[row], plan.starts[row + 1]
            if plan.columns[start:end].min() != i:
                break
            pending, root = pending + 1, np.sqrt(abs(weights[row]))
            entries[:] = 0.0
            for a in range(start, end):
                entries[plan.columns[a] - i] = root * s[a]
            for k in range(len(B)):
                right[k] = root * B[k, row]
            _absorb(N if weights[row] < 0 else R, Y if weights[row] < 0 else X, i, entries, right)
        if signed and N[i, 0] != 0:
            ratio = N[i, 0] / R[i, 0]
            _subtract(R[i], N[i], ratio)
            _subtract(X[: len(B), i], Y[:, i], ratio)
        if signed:
            entries[:] = 0.0
            for j in range(1, band):
                entries[j - 1] = N[i, j]
            _absorb(N, Y, i + 1, entries, Y[:, i])
        logs += 2 * np.log(R[i, 0])
    return logs


@inner
def substitute(
    R: Annotated[Floats, "n, band"], X: Annotated[Floats, "c, n"], transposed: bool
) -> None:
    """Overwrite each row of X with R⁻¹, or R⁻ᵀ, times it."""
    n, band = R.shape
    for k, x in enumerate(X):
        if interrupted(k, n * band):
            X[:] = np.nan
            return
        for turn in range(n):
            i = turn if transposed else n - 1 - turn
            for j in range(1, min(band, turn + 1)):
                x[i] -= R[i - j, j] * x[i - j] if transposed else R[i, j] * x[i + j]
            x[i] /= R[i, 0]


@allocating
def times_inverse(
    plan: Plan,
    R: Annotated[Floats, "n, band"],
    s: Annotated[Floats, "entries"],
    weights: Annotated[Floats, "m"],
    t: Annotated[Floats, "entries"],
    out: Annotated[Floats, "entries"],
) -> float:
    """Add T·Z for Z = (RᵀR)⁻¹ to `out`; return √Σ (Sᵀ|W|S)ᵢᵢZᵢᵢ, which magnifies rounding error.

    Z's own recursion would square that error. So this one moves a square root C of Z's block at
    the unknowns i to i + band − 1.
    """
    n, band = R.shape
    C, combined = np.zeros((band, band + 1)), np.empty(band)
    pending, growth = len(plan.rows) - 1, 0.0
    for i in range(n - 1, -1, -1):
        if interrupted(i, band * band):
            return np.nan
        # Rows and columns shift by one, and xᵢ = (z − Σ R[i, j]·xᵢ₊ⱼ)/R[i, 0] joins on top.
        for j in range(band - 1, 0, -1):
            for k in range(j):
                C[j, k] = C[j - 1, k]
            C[j, j] = 0.0
        for k in range(band):
            C[0, k] = 0.0
            for j in range(k + 1, band):
                C[0, k] -= R[i, j] * C[j, k] / R[i, 0]
        C[0, band - 1] = 1 / R[i, 0]
        for k in range(band - 1, 0, -1):
            if C[0, k] != 0:
                length = math.hypot(C[0, k - 1], C[0, k])
                _turn(C[:, k - 1], C[:, k], C[0, k - 1] / length, C[0, k] / length)
                for j in range(k):
                    C[j, k] = 0.0

        while pending >= 0:
            start, end = plan.starts[plan.rows[pending]], plan.starts[plan.rows[pending] + 1]
            if plan.columns[start:end].min() != i:
                break
            pending, weight = pending - 1, abs(weights[plan.rows[pending]])
            combined[:] = 0.0
            for a in range(start, end):
                for k in range(band):
                    combined[k] += t[a] * C[plan.columns[a] - i, k]
            for a in range(start, end):
                for k in range(band):
                    out[a] += combined[k] * C[plan.columns[a] - i, k]
                    growth += weight * (s[a] * C[plan.columns[a] - i, k]) ** 2
    return np.sqrt(growth)

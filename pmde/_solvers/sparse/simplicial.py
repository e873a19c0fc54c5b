"""`indefinite`, pivot by pivot, for a factor whose columns are too short to repay dense fronts.

Each supernode is then one pivot. `updates` has the factor's entry for each pair of the rows below
it, as `Plan.pairs` has for a row of S.
"""

from typing import Annotated

import numpy as np

from pmde._jit import Floats, Ints, inner
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse.indefinite import pivot
from pmde._solvers.sparse.supernodal import sizes
from pmde._solvers.sparse.symbolic import FIRST, PANEL, ROWS, Plan


@inner
def factorise(
    plan: Plan,
    updates: Annotated[Ints, "updates"],
    L: Annotated[Floats, "panels"],
    pivots: Annotated[Floats, "n, 2"],
    work: Annotated[Floats, "2, tallest"],
) -> tuple[float, int]:
    """`indefinite.factorise`."""
    table, logs, product, negatives, k = plan.table, 0.0, 1.0, 0, np.uint64(0)
    for node in range(len(table) - 1):
        w, h, r = sizes(table, node)
        if interrupted(node, h * h):
            return np.nan, 0
        j, own = table[node, FIRST], table[node, PANEL]
        determinant, signs = pivot(L, own, h, w - 1, pivots, j)
        negatives, product = negatives + signs, product * abs(determinant)
        if not 1e-50 < product < 1e50:
            logs, product = logs + np.log(product), 1.0
        # Unsigned indices spare the test for negative ones.
        first, second = np.uint64(own + w), np.uint64(own + w + h * (w - 1))
        p, q, s = pivots[j, 0], pivots[j, 1], pivots[j + w - 1, 0] * (w - 1)
        for a in range(np.uint64(r)):
            u, v = L[first + a], L[second + a] * (w - 1)
            work[1, a], work[0, a] = q * u + s * v, p * u + q * v
            L[second + a], L[first + a] = work[1, a], work[0, a]
            for b in range(a + np.uint64(1)):
                L[np.uint64(updates[k + b])] -= u * work[0, b] + v * work[1, b]
            k += a + np.uint64(1)
    return logs + np.log(product), negatives


@inner
def substitute(
    plan: Plan, L: Annotated[Floats, "panels"], x: Annotated[Floats, "n"], forward: bool
) -> None:
    """Overwrite x with L⁻¹, or else L⁻ᵀ, times it."""
    table, rows = plan.table, plan.rows
    for turn in range(len(table) - 1):
        node = turn if forward else len(table) - 2 - turn
        (w, h, r), j = sizes(table, node), table[node, FIRST]
        below = np.uint64(table[node, ROWS] + w)
        for c in range(w):
            column, value = np.uint64(table[node, PANEL] + c * h + w), x[j + c]
            for a in range(np.uint64(r)):
                if forward:
                    x[np.uint64(rows[below + a])] -= L[column + a] * value
                else:
                    value -= L[column + a] * x[np.uint64(rows[below + a])]
            x[j + c] = value


@inner
def invert(
    plan: Plan,
    updates: Annotated[Ints, "updates"],
    L: Annotated[Floats, "panels"],
    pivots: Annotated[Floats, "n, 2"],
    work: Annotated[Floats, "2, tallest"],
    diagonal: Annotated[Floats, "n"],
) -> None:
    """`indefinite.invert`."""
    table, end = plan.table, len(updates)
    for node in range(len(table) - 2, -1, -1):
        w, h, r = sizes(table, node)
        j, own, end = table[node, FIRST], table[node, PANEL], end - r * (r + 1) // 2
        for c in range(w):
            column, k = np.uint64(own + c * h + w), np.uint64(end)
            for a in range(np.uint64(r)):
                total, entry = L[np.uint64(updates[k + a])] * L[column + a], L[column + a]
                for b in range(a):
                    z = L[np.uint64(updates[k + b])]
                    total += z * L[column + b]
                    work[c, b] += z * entry
                work[c, a], k = total, k + a + np.uint64(1)
        for c in range(w):
            for i in range(c, w):
                total = pivots[j + c, i - c]
                for a in range(r):
                    total += work[c, a] * L[own + i * h + w + a]
                L[own + c * h + i] = total
            diagonal[j + c] = L[own + c * h + c]
            for a in range(r):
                L[own + c * h + w + a] = -work[c, a]

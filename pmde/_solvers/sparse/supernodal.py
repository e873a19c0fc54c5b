"""Multifrontal Cholesky factorisation of SᵀWS, and its inverse on the factor's pattern.

A supernode is a run of w columns, stored as a dense panel of h rows in column-major order. The
r = h − w rows below its diagonal block also index an r × r square on the stack: in factorising,
the update that it owes its parent, and in inverting, the inverse's entries there.
"""

from typing import Annotated

import numpy as np

from pmde._jit import Floats, Ints, allocating, inline, inner
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse import blas, narrow
from pmde._solvers.sparse.symbolic import FIRST, PANEL, PARENT, ROWS, STACK, Plan


@inline
def sizes(table: Annotated[Ints, "supernodes + 1, 5"], s: int) -> tuple[int, int, int]:
    """A supernode's w, h and r."""
    w, h = table[s + 1, FIRST] - table[s, FIRST], table[s + 1, ROWS] - table[s, ROWS]
    return w, h, h - w


@inner
def exchange(
    plan: Plan,
    s: int,
    L: Annotated[Floats, "panels"],
    stack: Annotated[Floats, "squares"],
    upward: bool,
) -> None:
    """Add the square of supernode `s` to its parent's front, or else copy it from there."""
    table, parent = plan.table, plan.table[s, PARENT]
    (w, _, r), (pw, ph, pr) = sizes(table, s), sizes(table, parent)
    places = plan.relative[table[s, ROWS] + w : table[s + 1, ROWS]]
    for j in range(r):
        own, target = stack[table[s, STACK] + j * r :], places[j]
        shift = 0 if target < pw else pw
        if target < pw:
            theirs = L[table[parent, PANEL] + target * ph :]
        else:
            theirs = stack[table[parent, STACK] + (target - pw) * pr :]
        # Unsigned indices spare the test for negative ones.
        if upward:
            for i in range(np.uint64(j), np.uint64(r)):
                theirs[np.uint64(places[i] - shift)] += own[i]
        else:
            for i in range(np.uint64(j), np.uint64(r)):
                own[i] = theirs[np.uint64(places[i] - shift)]


@inner
def assemble(
    plan: Plan,
    s: Annotated[Floats, "entries"],
    weights: Annotated[Floats, "m"],
    L: Annotated[Floats, "panels"],
) -> None:
    """Add SᵀWS to the panels."""
    pair, one = np.uint64(0), np.uint64(1)
    for row in range(len(plan.starts) - 1):
        first = np.uint64(plan.starts[row])
        for a in range(first, np.uint64(plan.starts[row + 1])):
            entry = weights[row] * s[a]
            for b in range(first, a + one):
                L[np.uint64(plan.pairs[pair])] += entry * s[b]
                pair += one


@allocating
def factorise(
    plan: Plan,
    s: Annotated[Floats, "entries"],
    weights: Annotated[Floats, "m"],
    L: Annotated[Floats, "panels"],
    stack: Annotated[Floats, "squares"],
) -> float:
    """Write the factor to `L`, which starts as zeros. Returns log det SᵀWS, or NaN on failure."""
    table = plan.table
    assemble(plan, s, weights, L)
    logs, product, begun = 0.0, 1.0, np.zeros(len(table), np.bool_)
    for node in range(len(table) - 1):
        w, h, r = sizes(table, node)
        panel, parent = L[table[node, PANEL] :], table[node, PARENT]
        square, is_narrow = stack[table[node, STACK] :], w * h * h <= narrow.MOST_WORK
        if not begun[node]:
            square[: r * r] = 0.0
        if interrupted(node, w * h * h) or not (
            narrow.factorise(panel, square, w, h) if is_narrow else blas.potrf((w, panel, h)) == 0
        ):
            return np.nan
        for j in range(w):
            product *= panel[j * h + j]
            if not 1e-100 < product < 1e100:
                logs, product = logs + np.log(product), 1.0
        if r > 0:
            if not is_narrow:
                blas.trsm_transposed((r, w, 1.0, panel, h, panel[w:], h))
                blas.syrk((r, w, -1.0, panel[w:], h, 1.0, square, r))
            if not begun[parent]:
                begun[parent] = True
                stack[table[parent, STACK] : table[node, STACK]] = 0.0
            exchange(plan, node, L, stack, True)
    return 2 * (logs + np.log(product))


@allocating
def substitute(
    plan: Plan, L: Annotated[Floats, "panels"], X: Annotated[Floats, "c, n"], forward: bool
) -> None:
    """Overwrite each row of X with L⁻¹, or else L⁻ᵀ, times it."""
    table, c, tallest = plan.table, len(X), 0
    for node in range(len(table) - 1 if c else 0):
        tallest = max(tallest, sizes(table, node)[1])
    work = np.empty(tallest * c)  # c × h, column-major
    together = np.zeros((X.shape[1] * (1 < c <= 4 and len(L) < 16 * X.size), 4))
    for i in range(len(together)):
        for k in range(c):
            together[i, k] = X[k, i]
    for turn in range(len(table) - 1 if c else 0):
        node = turn if forward else len(table) - 2 - turn
        w, h, r = sizes(table, node)
        if interrupted(turn, c * w * h):
            X[:] = np.nan
            return
        panel, rows = L[table[node, PANEL] :], plan.rows[table[node, ROWS] :]
        if len(together):
            narrow.substitute_four(panel, rows, together, w, h, forward)
            continue
        if c <= 4:
            for k in range(c):
                narrow.substitute(panel, rows, X[k], work, w, h, forward)
            continue
        for i in range(h):
            for k in range(c):
                work[i * c + k] = X[k, rows[i]]
        if forward:
            blas.trsm_transposed((c, w, 1.0, panel, h, work, c))
            blas.gemm_by_transposed((c, r, w, -1.0, work, c, panel[w:], h, 1.0, work[w * c :], c))
        else:
            blas.gemm((c, w, r, -1.0, work[w * c :], c, panel[w:], h, 1.0, work, c))
            blas.trsm((c, w, 1.0, panel, h, work, c))
        for i in range(h if forward else w):
            for k in range(c):
                X[k, rows[i]] = work[i * c + k]
    for k in range(c):
        for i in range(len(together)):
            X[k, i] = together[i, k]


@allocating
def invert(plan: Plan, L: Annotated[Floats, "panels"], stack: Annotated[Floats, "squares"]) -> None:
    """Overwrite the factor with the same entries of Z = (SᵀWS)⁻¹, by Takahashi's recursion."""
    table, largest = plan.table, 0
    for node in range(len(table) - 1):
        w, h, r = sizes(table, node)
        largest = max(largest, w * r, h)
    Y = np.empty(largest)
    for node in range(len(table) - 2, -1, -1):
        w, h, r = sizes(table, node)
        if interrupted(node, w * h * h):
            L[:] = np.nan
            return
        panel = L[table[node, PANEL] :]
        if r > 0:
            exchange(plan, node, L, stack, False)
        if w * h * h <= narrow.MOST_WORK:
            narrow.invert(panel, stack[table[node, STACK] :], Y, w, h)
            continue
        if r > 0:
            for j in range(w):
                for i in range(r):
                    Y[j * r + i] = panel[j * h + w + i]
            blas.trsm((r, w, 1.0, panel, h, Y, r))
            blas.symm((r, w, -1.0, stack[table[node, STACK] :], r, Y, r, 0.0, panel[w:], h))
        blas.potri((w, panel, h))
        if r > 0:
            blas.gemm_transposed((w, w, r, -1.0, Y, r, panel[w:], h, 1.0, panel, h))


@inner
def times_inverse(
    plan: Plan,
    Z: Annotated[Floats, "panels"],
    s: Annotated[Floats, "entries"],
    weights: Annotated[Floats, "m"],
    t: Annotated[Floats, "entries"],
    out: Annotated[Floats, "entries"],
) -> float:
    """Add T·Z, on the pattern that T shares with S, to `out`.

    Returns Σ (Sᵀ|W|S)ᵢᵢZᵢᵢ, which is how much the log determinant magnifies rounding error.
    """
    pair, growth = 0, 0.0
    for row in range(len(plan.starts) - 1):
        for a in range(plan.starts[row], plan.starts[row + 1]):
            for b in range(plan.starts[row], a):
                z = Z[plan.pairs[pair]]
                out[a] += z * t[b]
                out[b] += z * t[a]
                pair += 1
            out[a] += Z[plan.pairs[pair]] * t[a]
            growth += Z[plan.pairs[pair]] * abs(weights[row]) * s[a] ** 2
            pair += 1
    return growth

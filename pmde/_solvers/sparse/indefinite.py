"""Multifrontal LDLᵀ with pivots that are fixed in advance, and the inverse on the factor's pattern.

A pivot is one unknown, or two in a row that are *paired*. The storage is that of `supernodal`: L
has a unit diagonal, which is not stored, and none but zeros within a pair. `pivots` holds D⁻¹: each
row has its diagonal entry, and the first row of a pair then has the entry beside it.

Each front is copied into one column-major square, and worked on in blocks of columns.
"""

from typing import Annotated

import numpy as np

from pmde._jit import Floats, Ints, allocating, inline, inner
from pmde._jit.interrupts import interrupted
from pmde._solvers.sparse import blas
from pmde._solvers.sparse.supernodal import exchange, sizes
from pmde._solvers.sparse.symbolic import FIRST, PANEL, PARENT, ROWS, STACK, Plan

BLOCK, STRIP = 24, 96  # the columns that are eliminated together, and that are updated together
SMALL = 1500  # the multiplications below which a call of BLAS costs more than it saves


@inline
def _subtract(a: np.ndarray, i: int, b: np.ndarray, j: int, count: int, factor: float) -> None:
    """Take `factor` times `count` entries of b from those of a."""
    # Unsigned indices spare the test for negative ones.
    for k in range(np.uint64(count if factor != 0 else 0)):
        a[np.uint64(i) + k] -= factor * b[np.uint64(j) + k]


@inline
def _copy(a: np.ndarray, i: int, b: np.ndarray, j: int, count: int) -> None:
    for k in range(np.uint64(count)):
        a[np.uint64(i) + k] = b[np.uint64(j) + k]


@inner
def tallest_of(table: Annotated[Ints, "supernodes + 1, 5"]) -> int:
    """The most rows in any supernode."""
    tallest = 0
    for node in range(len(table) - 1):
        tallest = max(tallest, sizes(table, node)[1])
    return tallest


@inner
def _transfer(
    table: Annotated[Ints, "supernodes + 1, 5"],
    node: int,
    L: Annotated[Floats, "panels"],
    stack: Annotated[Floats, "squares"],
    front: Annotated[Floats, "area"],
    inward: bool,
) -> None:
    """Copy a supernode's panel and square into `front`, or else back."""
    w, h, r = sizes(table, node)
    for j in range(h):
        place = (
            table[node, PANEL] + j * (h + 1) if j < w else table[node, STACK] + (j - w) * (r + 1)
        )
        if inward:
            _copy(front, j * (h + 1), L if j < w else stack, place, h - j)
        else:
            _copy(L if j < w else stack, place, front, j * (h + 1), h - j)


@inline
def pivot(
    L: np.ndarray, place: int, h: int, is_pair: int, pivots: np.ndarray, j: int
) -> tuple[float, int]:
    """Invert the pivot at `place` into row j of `pivots`. Returns its determinant and negatives."""
    a = determinant = L[place]
    pivots[j, 0] = 1 / a
    if is_pair:
        b, d = L[place + 1], L[place + h + 1]
        determinant, L[place + 1] = a * d - b * b, 0.0
        pivots[j, 0], pivots[j, 1], pivots[j + 1, 0] = (
            d / determinant,
            -b / determinant,
            a / determinant,
        )
    return determinant, 1 if determinant < 0 else 2 * (a < 0)


@inner
def _eliminate(
    front: Annotated[Floats, "area"],
    h: int,
    first: int,
    end: int,
    paired: Annotated[Ints, "columns"],
    pivots: Annotated[Floats, "columns, 2"],
    kept: Annotated[Floats, "block"],
) -> tuple[float, int]:
    """Turn some columns into those of L, with LD in `kept`. Returns log |det| and the negatives."""
    logs, negatives, j = 0.0, 0, first
    while j < end:
        after, own = j + 1 + paired[j], (j - first) * h
        for c in range(j, after):
            for k in range(first, j):
                _subtract(front, c * h + c, kept, (k - first) * h + c, h - c, front[k * h + c])
            _copy(kept, (c - first) * h + c, front, c * h + c, h - c)
        determinant, signs = pivot(front, j * (h + 1), h, paired[j], pivots, j)
        if paired[j]:
            a, b, d = pivots[j, 0], pivots[j, 1], pivots[j + 1, 0]
            for i in range(after, h):
                front[j * h + i] = a * kept[own + i] + b * kept[own + h + i]
                front[j * h + h + i] = b * kept[own + i] + d * kept[own + h + i]
        else:
            for i in range(np.uint64(j * h + after), np.uint64(j * h + h)):
                front[i] *= 1 / determinant
        logs, negatives, j = logs + np.log(abs(determinant)), negatives + signs, after
    return logs, negatives


@allocating
def factorise(
    plan: Plan,
    paired: Annotated[Ints, "n"],
    L: Annotated[Floats, "panels"],
    stack: Annotated[Floats, "squares"],
    pivots: Annotated[Floats, "n, 2"],
) -> tuple[float, int]:
    """Overwrite the matrix in `L` with its factor. Returns log |det|, and its negative roots."""
    table, tallest = plan.table, tallest_of(plan.table)
    front, kept = np.empty(tallest**2), np.empty((BLOCK + 1) * tallest)
    logs, negatives, begun = 0.0, 0, np.zeros(len(table), np.bool_)
    for node in range(len(table) - 1):
        w, h, r = sizes(table, node)
        own, parent, first = table[node, FIRST], table[node, PARENT], 0
        if not begun[node]:
            stack[table[node, STACK] : table[node, STACK] + r * r] = 0.0
        _transfer(table, node, L, stack, front, True)
        while first < w:
            if interrupted(node + first, BLOCK * h * h):
                return np.nan, 0
            end = min(first + BLOCK, w)
            end += paired[own + end - 1]
            more, signs = _eliminate(front, h, first, end, paired[own:], pivots[own:], kept)
            logs, negatives, b = logs + more, negatives + signs, end - first
            if (h - end) ** 2 * b < 2 * SMALL:
                for j in range(end, h):
                    for k in range(b):
                        factor = front[(first + k) * h + j]
                        _subtract(front, j * h + j, kept, k * h + j, h - j, factor)
            else:
                for j in range(end, h, STRIP):
                    right, target = front[first * h + j :], front[j * h + j :]
                    width = min(STRIP, h - j)
                    blas.gemm_by_transposed(
                        (h - j, width, b, -1.0, kept[j:], h, right, h, 1.0, target, h)
                    )
            first = end
        _transfer(table, node, L, stack, front, False)
        if r > 0:
            if not begun[parent]:
                begun[parent] = True
                stack[table[parent, STACK] : table[node, STACK]] = 0.0
            exchange(plan, node, L, stack, True)
    return logs, negatives


@inner
def substitute(
    plan: Plan,
    L: Annotated[Floats, "panels"],
    x: Annotated[Floats, "n"],
    forward: bool,
    work: Annotated[Floats, "tallest"],
) -> None:
    """Overwrite x with L⁻¹, or else L⁻ᵀ, times it."""
    table = plan.table
    for turn in range(len(table) - 1):
        node = turn if forward else len(table) - 2 - turn
        (w, h, _), rows = sizes(table, node), plan.rows[table[node, ROWS] :]
        for i in range(h):
            work[i] = x[rows[i]]
        for j in range(w if forward else 0):
            _subtract(work, j + 1, L, table[node, PANEL] + j * h + j + 1, h - j - 1, work[j])
        for j in range(-1 if forward else w - 1, -1, -1):
            total, column = work[j], np.uint64(table[node, PANEL] + j * h)
            for i in range(np.uint64(j + 1), np.uint64(h)):
                total -= L[column + i] * work[i]
            work[j] = total
        for i in range(h if forward else w):
            x[rows[i]] = work[i]


@inner
def divide(
    paired: Annotated[Ints, "n"], pivots: Annotated[Floats, "n, 2"], x: Annotated[Floats, "n"]
) -> None:
    """Overwrite x with D⁻¹x."""
    j = 0
    while j < len(x):
        a, x[j] = x[j], pivots[j, 0] * x[j]
        if paired[j]:
            x[j] += pivots[j, 1] * x[j + 1]
            x[j + 1] = pivots[j, 1] * a + pivots[j + 1, 0] * x[j + 1]
        j += 1 + paired[j]


@inner
def _invert_block(
    front: Annotated[Floats, "area"],
    h: int,
    first: int,
    end: int,
    paired: Annotated[Ints, "columns"],
    pivots: Annotated[Floats, "columns, 2"],
    kept: Annotated[Floats, "block"],
) -> None:
    """Takahashi's recursion for some columns, given the inverse to their right."""
    b, r = end - first, h - end
    for j in range(first, end):
        _copy(kept, (j - first) * h + j, front, j * h + j, h - j)
        front[j * h + first : j * h + h] = 0.0
    below, small = front[first * h + end :], r * r * b < SMALL
    if not small:
        blas.symm((r, b, -1.0, front[end * (h + 1) :], h, kept[end:], h, 0.0, below, h))
    for j in range(b - 1, -1, -1):
        for k in range(end, h if small else 0):
            _subtract(below, j * h + k - end, front, k * h + k, h - k, kept[j * h + k])
            for i in range(k + 1, h):
                below[j * h + k - end] -= front[k * h + i] * kept[j * h + i]
        for k in range(j + 1, b):
            _subtract(below, j * h, below, k * h, r, kept[j * h + first + k])
    corner = front[first * (h + 1) :]
    if r > 0:
        blas.gemm_transposed((b, b, r, -1.0, below, h, kept[end:], h, 0.0, corner, h))
    for j in range(b - 1, -1, -1):
        for i in range(b - 1, j - 1, -1):
            total = corner[j * h + i]
            if i - j <= paired[first + j]:
                total += pivots[first + j, i - j]
            for k in range(j + 1, b):
                total -= corner[min(i, k) * h + max(i, k)] * kept[j * h + first + k]
            corner[j * h + i] = total


@allocating
def invert(
    plan: Plan,
    paired: Annotated[Ints, "n"],
    L: Annotated[Floats, "panels"],
    stack: Annotated[Floats, "squares"],
    pivots: Annotated[Floats, "n, 2"],
    diagonal: Annotated[Floats, "n"],
) -> None:
    """Overwrite the factor with the same entries of the inverse, and write its diagonal."""
    table, tallest = plan.table, tallest_of(plan.table)
    front, kept = np.empty(tallest**2), np.empty((BLOCK + 1) * tallest)
    for node in range(len(table) - 2, -1, -1):
        end, h, r = sizes(table, node)
        own = table[node, FIRST]
        if r > 0:
            exchange(plan, node, L, stack, False)
        _transfer(table, node, L, stack, front, True)
        while end > 0:
            if interrupted(node + end, BLOCK * h * h):
                L[:] = np.nan
                return
            first = max(end - BLOCK, 0)
            first -= paired[own + first - 1] if first else 0
            _invert_block(front, h, first, end, paired[own:], pivots[own:], kept)
            for j in range(first, end):
                diagonal[own + j] = front[j * h + j]
            end = first
        _transfer(table, node, L, stack, front, False)

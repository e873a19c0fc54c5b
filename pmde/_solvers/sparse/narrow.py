"""`supernodal`'s work on one panel as plain loops, for those too small to repay a call of BLAS.

Most panels are that small. Indices are unsigned, which spares the test for negative ones.
"""

from typing import Annotated

import numpy as np

from pmde._jit import Floats, Ints, inline, inner

MOST_WORK = 6000  # a panel's w·h², up to which it is narrow


@inline
def _subtract(
    out: Annotated[Floats, "a"],
    to: int,
    x: Annotated[Floats, "b"],
    start: int,
    size: int,
    by: float,
) -> None:
    for i in range(np.uint64(size)):
        out[np.uint64(to) + i] -= by * x[np.uint64(start) + i]


@inner
def factorise(
    panel: Annotated[Floats, "rest"], square: Annotated[Floats, "more"], w: int, h: int
) -> bool:
    """Factorise a panel, and take its update from `square`. Returns whether it is definite."""
    r = h - w
    for j in range(w):
        for k in range(j):
            _subtract(panel, j * h + j, panel, k * h + j, h - j, panel[k * h + j])
        if not panel[j * h + j] > 0:
            return False
        scale = 1 / np.sqrt(panel[j * h + j])
        for i in range(np.uint64(j * h + j), np.uint64(j * h + h)):
            panel[i] *= scale
    for j in range(r):
        for k in range(w):
            _subtract(square, j * r + j, panel, k * h + w + j, r - j, panel[k * h + w + j])
    return True


@inner
def substitute(
    panel: Annotated[Floats, "rest"],
    rows: Annotated[Ints, "more"],
    x: Annotated[Floats, "n"],
    work: Annotated[Floats, "tallest"],
    w: int,
    h: int,
    forward: bool,
) -> None:
    """One panel's part in solving for one vector, at any size."""
    for i in range(np.uint64(h)):
        work[i] = x[np.uint64(rows[i])]
    for j in range(w if forward else 0):
        work[j] /= panel[j * h + j]
        _subtract(work, j + 1, panel, j * h + j + 1, h - j - 1, work[j])
    for j in range(-1 if forward else w - 1, -1, -1):
        a, b, c, d, k, own = work[j], 0.0, 0.0, 0.0, np.uint64(j + 1), np.uint64(j * h)
        one, two, three = np.uint64(1), np.uint64(2), np.uint64(3)
        while k + three < np.uint64(h):  # four sums, so that none waits for another
            a, b = a - panel[own + k] * work[k], b - panel[own + k + one] * work[k + one]
            c -= panel[own + k + two] * work[k + two]
            d -= panel[own + k + three] * work[k + three]
            k += two + two
        for last in range(k, np.uint64(h)):
            a -= panel[own + last] * work[last]
        work[j] = (a + b + c + d) / panel[j * h + j]
    for i in range(np.uint64(h if forward else w)):
        x[np.uint64(rows[i])] = work[i]


@inner
def substitute_four(
    panel: Annotated[Floats, "rest"],
    rows: Annotated[Ints, "more"],
    x: Annotated[Floats, "n, 4"],
    w: int,
    h: int,
    forward: bool,
) -> None:
    """The same for four vectors, which on short columns take no longer than one."""
    for turn in range(w):
        j = turn if forward else w - 1 - turn
        own, k, scale = np.uint64(j * h), np.uint64(rows[j]), 1 / panel[np.uint64(j * h + j)]
        a, b, c, d = x[k, 0], x[k, 1], x[k, 2], x[k, 3]
        if forward:
            a, b, c, d = a * scale, b * scale, c * scale, d * scale
            x[k, 0], x[k, 1], x[k, 2], x[k, 3] = a, b, c, d
            for i in range(np.uint64(j + 1), np.uint64(h)):
                z, r = panel[own + i], np.uint64(rows[i])
                x[r, 0], x[r, 1], x[r, 2], x[r, 3] = (
                    x[r, 0] - z * a, x[r, 1] - z * b, x[r, 2] - z * c, x[r, 3] - z * d
                )  # fmt: skip
            continue
        for i in range(h - 1, j, -1):  # the rows that were solved last come last
            z, r = panel[own + np.uint64(i)], np.uint64(rows[np.uint64(i)])
            a, b, c, d = a - z * x[r, 0], b - z * x[r, 1], c - z * x[r, 2], d - z * x[r, 3]
        x[k, 0], x[k, 1], x[k, 2], x[k, 3] = a * scale, b * scale, c * scale, d * scale


@inner
def invert(
    panel: Annotated[Floats, "rest"],
    square: Annotated[Floats, "more"],
    work: Annotated[Floats, "tallest"],
    w: int,
    h: int,
) -> None:
    """Overwrite a panel with the inverse's entries, given those in `square`, a column at a time."""
    r = h - w
    for j in range(w - 1, -1, -1):
        own, scale = j * h, 1 / panel[j * h + j]
        for i in range(j + 1, h):
            work[i] = 0.0
        for k in range(j + 1, h):
            source, start = (panel, k * h) if k < w else (square, (k - w) * r - w)
            entry = panel[own + k]
            total = source[start + k] * entry
            for i in range(np.uint64(h - k - 1)):
                z = source[np.uint64(start + k + 1) + i]
                work[np.uint64(k + 1) + i] += z * entry
                total += z * panel[np.uint64(own + k + 1) + i]
            work[k] += total
        total = scale
        for i in range(j + 1, h):
            total += work[i] * panel[own + i] * scale
            panel[own + i] = -work[i] * scale
        panel[own + j] = total * scale

"""Steps of many states, with A as a list of its non-zero entries.

Two are held: the step of length 1, and the latest other. Each gathers its own gradient.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import allocating, apart, inner
from pmde._jit.small import clear, natural, view
from pmde._solvers.kalman.steps import discretise, discretise_reverse
from pmde._solvers.kalman.system import OK, Layout, Shape, extent
from pmde._solvers.kalman.taylor import Stepper


class Steps(NamedTuple):
    """Each array has a row for each of the two."""

    lengths: np.ndarray  # NaN for none, and negative for the opening step
    steps: np.ndarray  # n × 2(n + k)
    gsteps: np.ndarray
    is_owed: np.ndarray  # whether `gsteps` holds anything
    counts: np.ndarray  # of A's entries
    rows: np.ndarray
    columns: np.ndarray


@allocating
def new_steps(shape: Shape) -> Steps:
    """Allocate `Steps` that hold none."""
    area, size = shape.n**2, 2 * shape.n * (shape.n + shape.k)
    return Steps(
        np.full(2, np.nan),
        np.zeros((2, size)),
        np.zeros((2, size)),
        np.zeros(2, np.int64),
        np.zeros(2, np.int64),
        np.empty((2, area), np.int64),
        np.empty((2, area), np.int64),
    )


@apart
def release(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, held: Steps, slot: int
) -> None:
    """Pass a step's gradient on to `stepper`, and forget it."""
    n, columns, h = shape.n, 2 * (shape.n + shape.k), held.lengths[slot]
    if held.is_owed[slot]:
        discretise(shape, stepper, layout.leads, unit, h, view(held.steps, slot, n, columns))
        discretise_reverse(shape, stepper, h < 0, view(held.gsteps, slot, n, columns))
        clear(view(held.gsteps, slot, n, columns))
    held.lengths[slot], held.is_owed[slot] = np.nan, 0


@apart
def take(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, held: Steps, i: int
) -> tuple[int, int]:
    """A status, and the slot that now holds the step into position `i`."""
    h = -1.0 if i == layout.bounds[unit] else layout.steps[i]
    slot, count = int(h != 1), 0
    if held.lengths[slot] == h:
        return OK, slot
    release(shape, stepper, layout, unit, held, slot)
    step = view(held.steps, slot, shape.n, 2 * (shape.n + shape.k))
    status = discretise(shape, stepper, layout.leads, unit, h, step)
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        for row in range(lo, lo + w):
            for column in range(lo, lo + w):
                if step[row, column] != 0:
                    held.rows[slot, count], held.columns[slot, count] = row, column
                    count += 1
    held.lengths[slot], held.counts[slot] = h if status == OK else np.nan, count
    return status, slot


@inner
def times(
    shape: Shape, held: Steps, slot: int, transposed: bool, x: np.ndarray, out: np.ndarray
) -> None:
    """``out = A @ x``, or with A's transpose."""
    A = view(held.steps, slot, shape.n, 2 * (shape.n + shape.k))
    clear(out)
    for entry in range(held.counts[slot]):
        i, j = natural(held.rows[slot, entry]), natural(held.columns[slot, entry])
        weight = A[i, j]
        if transposed:
            i, j = j, i
        for column in range(x.shape[1]):
            out[i, column] += weight * x[j, column]

"""What a filter leaves behind for one unit, and the pieces that both filters share.

A mean has 1 + d columns: it is column 0 plus the other columns times β, the unknown starting
values of the diffuse states. `evidence` then integrates β out.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import allocating, inline, inner
from pmde._jit.small import add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.paging import paged
from pmde._solvers.kalman.scratch import FILTER_ROWS, Filter
from pmde._solvers.kalman.steps import discretise
from pmde._solvers.kalman.system import DIFFUSE, OK, STEP, Layout, Shape, drive, extent
from pmde._solvers.kalman.taylor import Stepper


class Record(NamedTuple):
    """A filter's results. Entry 0 is the start, and entry i + 1 follows the unit's row i."""

    means: np.ndarray  # n × (1 + d) for each entry; the square-root filter keeps a part in z
    residuals: np.ndarray  # p × (1 + d) for each entry: each reading less its prediction
    slots: np.ndarray  # for each entry, its row in the next three; a steady stretch shares one
    covariances: np.ndarray  # n × n, or a factor of it from the square-root filter
    moves: np.ndarray  # n × n: the A of the step before, for the adjoint
    gains: np.ndarray  # p × (n + 1): each reading's gain, then 1/S, which is 0 if it is missing
    flat: np.ndarray  # (1 + d) square: maps (1, standard normals) to (1, β) given the data
    work: np.ndarray


@allocating
def new_record(shape: Shape, layout: Layout) -> Record:
    """Allocate a `Record` for the longest unit."""
    entries = 1
    for unit in range(len(layout.bounds) - 1):
        entries = max(entries, layout.bounds[unit + 1] - layout.bounds[unit] + 1)
    return record_for(shape, entries)


@allocating
def record_for(shape: Shape, entries: int) -> Record:
    """Allocate a `Record` of some length."""
    n, p, c = shape.n, shape.p, shape.d + 1
    # One block, which malloc keeps between calls. It would hand several back, to be paged in anew.
    a, b, square = entries * n * c, entries * (n + p) * c, entries * n * n
    d = b + 2 * square
    store = paged(np.empty(d + entries * p * (n + 1)))
    flat, size = np.empty((c, c)), 2 * n + c + 2 * shape.k + 1
    flat[0, 0] = 1.0
    return Record(
        store[:a].reshape((entries, n * c)),
        store[a:b].reshape((entries, p * c)),
        np.empty(entries, np.int64),
        store[b : b + square].reshape((entries, n * n)),
        store[b + square : d].reshape((entries, n * n)),
        store[d:].reshape((entries, p * (n + 1))),
        flat,
        np.empty((FILTER_ROWS, (size + n + p) * size)),
    )


@inline
def start_covariance(shape: Shape, stepper: Stepper, out: np.ndarray) -> None:
    """Write the covariance of the given starts, which is zero for all other states."""
    clear(at(out, 0, 0, shape.n, shape.n))
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        scale = at(stepper.theta, lo, shape.n + shape.k + 1 + shape.g, w, shape.g)
        multiply(at(out, lo, lo, w, w), scale, scale.T)


@inline
def start_reverse(shape: Shape, stepper: Stepper, gmean: np.ndarray, gP: np.ndarray) -> None:
    """Add the gradient for the start's mean and covariance to `stepper.gtheta`."""
    column = shape.n + shape.k
    for i in range(shape.n):
        stepper.gtheta[i, column] += gmean[i, 0]
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        scale = at(stepper.theta, lo, column + 1 + shape.g, w, shape.g)
        gscale = at(stepper.gtheta, lo, column + 1 + shape.g, w, shape.g)
        add_product(gscale, 2.0, at(gP, lo, lo, w, w), scale)


@inner
def begin(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, record: Record, least: float
) -> None:
    """Write entry 0.

    A flat prior plus any Gaussian is the same flat prior. So each diffuse state also gets the
    variance that it gathers over a typical step, or else `least`, which spares an exact first
    reading from having no variance.
    """
    n = shape.n
    mean, P = view(record.means, 0, n, shape.d + 1), view(record.covariances, 0, n, n)
    clear(mean)
    assign(at(mean, 0, 0, n, 1), at(stepper.theta, 0, n + shape.k, n, 1))
    start_covariance(shape, stepper, P)
    record.slots[0] = 0
    if shape.d == 0:
        return

    total, count = 0.0, 0
    for i in range(layout.bounds[unit], layout.bounds[unit + 1]):
        if layout.steps[i] > 0 and count < 2 * n:
            total, count = total + np.log(layout.steps[i]), count + 1
    typical = np.exp(total / count) if count > 0 else 0.0
    if shape.hold == STEP or shape.mixed:
        typical = float(n)
    step = local(shape, record.work, Filter.step, n, 2 * (n + shape.k))
    if discretise(shape, stepper, layout.leads, unit, typical, step) != OK:
        clear(step)
    column = 1
    for i in range(n):
        if stepper.roles[i] == DIFFUSE:
            mean[i, column] = 1.0
            column += 1
            P[i, i] = step[i, n + i] if step[i, n + i] > 0 else least


@inline
def carry(shape: Shape, stepper: Stepper, A: np.ndarray, x: np.ndarray, out: np.ndarray) -> None:
    """``out = A @ x`` for the block-diagonal A and an n × n x."""
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        multiply(at(out, lo, 0, w, shape.n), at(A, lo, lo, w, w), at(x, lo, 0, w, shape.n))


@inline
def predict_mean(
    shape: Shape,
    stepper: Stepper,
    layout: Layout,
    i: int,
    opening: bool,
    step: np.ndarray,
    mean: np.ndarray,
    work: np.ndarray,
) -> None:
    """Move `mean` over the step into position `i`."""
    n, c = shape.n, shape.d + 1
    before = local(shape, work, Filter.last_mean, n, c)
    assign(before, mean)
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        multiply(at(mean, lo, 0, w, c), at(step, lo, lo, w, w), at(before, lo, 0, w, c))
    drive_mean(shape, layout, i, opening, step, mean, work)


@inline
def drive_mean(
    shape: Shape,
    layout: Layout,
    i: int,
    opening: bool,
    step: np.ndarray,
    mean: np.ndarray,
    work: np.ndarray,
) -> None:
    """Add the inputs' part of that step."""
    n, k, c = shape.n, shape.k, shape.d + 1
    push = local(shape, work, Filter.push, 2 * k, 1)
    drive(shape, layout, i, opening, push)
    add_product(at(mean, 0, 0, n, 1), 1.0, at(step, 0, 2 * n, n, 2 * k), push)
    for j in range(n):
        for column in range(1, c):
            if abs(mean[j, column]) < 1e-150:  # β is forgotten; subnormals would be slow
                mean[j, column] = 0.0


@inline
def residual(
    shape: Shape,
    outputs: np.ndarray,
    o: int,
    inputs: np.ndarray,
    row: int,
    reading: float,
    mean: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write reading `o` less its prediction to a row. `outputs` is ``[C | D | mean]``."""
    n, k, c = shape.n, shape.k, shape.d + 1
    clear(at(out, 0, 0, 1, c))
    out[0, 0] = reading - outputs[o, n + k]
    for j in range(k):
        out[0, 0] -= outputs[o, n + j] * inputs[row, j]
    add_product(at(out, 0, 0, 1, c), -1.0, at(outputs, o, 0, 1, n), at(mean, 0, 0, n, c))


@inline
def mirror(shape: Shape, matrix: np.ndarray) -> None:
    """Make an n × n matrix exactly symmetric; an unstable A would amplify any difference."""
    for i in range(shape.n):
        for j in range(i):
            matrix[j, i] = matrix[i, j]


@inline
def is_steady(shape: Shape, now: np.ndarray, before: np.ndarray) -> bool:
    """Whether a positive semi-definite matrix has changed by rounding error alone."""
    for i in range(shape.n):
        for j in range(i + 1):
            change = now[i, j] - before[i, j]
            if not change * change <= 1e-29 * abs(now[i, i] * now[j, j]):
                return False
    return True

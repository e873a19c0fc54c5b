"""The Kalman filter on covariances: fast, and aware of when it has lost too many digits."""

import numpy as np

from pmde._jit import apart, inline
from pmde._jit.small import (
    add,
    add_product,
    assign,
    clear,
    local,
    multiply,
    natural,
    rescale,
    view,
)
from pmde._jit.small import window as at
from pmde._solvers.kalman.evidence import times
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.record import (
    Record,
    begin,
    carry,
    is_steady,
    mirror,
    predict_mean,
    residual,
)
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.steady import is_plain, steady_filter
from pmde._solvers.kalman.steps import discretise
from pmde._solvers.kalman.system import (
    IMPRECISE,
    INTERRUPTED,
    OK,
    OVERFLOW,
    STEP,
    Coefficients,
    Data,
    Layout,
    Shape,
    extent,
)
from pmde._solvers.kalman.table import StepTable, look_up
from pmde._solvers.kalman.taylor import Stepper, load_for

# A variance this far below its earlier size is a difference with only nine digits left.
SHRINKAGE = 1e-7
# But exact readings rightly take all the variance from the lags in a discrete state. Its rounding
# does no harm while its peak is within this factor of what the noise gives it in n steps.
RENEWAL = 1e3


@inline
def propagate(
    shape: Shape,
    stepper: Stepper,
    step: np.ndarray,
    P: np.ndarray,
    peak: np.ndarray,
    work: np.ndarray,
) -> bool:
    """Move P over a step; returns whether it is still precise."""
    moved = local(shape, work, Filter.moved, shape.n, shape.n)
    carry(shape, stepper, step, P, moved)
    carry(shape, stepper, step, moved.T, P)
    return add_noise(shape, stepper, step, P, peak)


@inline
def allow_renewal(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, peak: np.ndarray, work: np.ndarray
) -> None:
    """Write a unit's first `peak`.

    Its first row has the largest variance so far of each state, and then of each output. The second
    has the peak up to which a state may shrink as it will.
    """
    n = shape.n
    clear(peak)
    if shape.hold == STEP and n > 1 and not (shape.varying or shape.mixed):
        step = local(shape, work, Filter.far, n, 2 * (n + shape.k))
        status = discretise(shape, stepper, layout.leads, unit, float(n), step)
        for j in range(n if status == OK else 0):
            peak[1, j] = RENEWAL * step[j, n + j]


@inline
def add_noise(
    shape: Shape, stepper: Stepper, step: np.ndarray, P: np.ndarray, peak: np.ndarray
) -> bool:
    """The end of `propagate`."""
    n, sound = shape.n, True
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        add(at(P, lo, lo, w, w), 1.0, at(step, lo, n + lo, w, w))
    for j in range(n):
        peak[0, j] = P[j, j] if P[j, j] > peak[0, j] else peak[0, j]
        harmless = shape.hold == STEP and peak[0, j] < peak[1, j]
        sound &= harmless | (P[j, j] >= SHRINKAGE * peak[0, j])
    return sound


@inline
def observe(
    shape: Shape,
    outputs: np.ndarray,
    o: int,
    variance: float,
    P: np.ndarray,
    gain: np.ndarray,
    peak: np.ndarray,
    work: np.ndarray,
) -> bool:
    """Condition P on output `o`, and write its gain and 1/S to a row.

    Returns whether S is precise.
    """
    n, S, bulk = shape.n, variance, 0.0
    cross = local(shape, work, Filter.cross, 1, n)
    multiply(cross, at(outputs, o, 0, 1, n), P)
    for j in range(n):
        S += cross[0, j] * outputs[o, j]
        bulk += P[j, j] * outputs[o, j] ** 2
    peak[0, n + o] = bulk if bulk > peak[0, n + o] else peak[0, n + o]
    gain[0, n] = 1.0 / S
    assign(at(gain, 0, 0, 1, n), cross)
    rescale(at(gain, 0, 0, 1, n), gain[0, n])
    add_product(P, -1.0, cross.T, at(gain, 0, 0, 1, n))
    return (SHRINKAGE * peak[0, n + o] < S) & (np.inf > S)


@apart
def covariance_filter(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    table: StepTable,
    layout: Layout,
    unit: int,
    data: Data,
    record: Record,
) -> tuple[int, float]:
    """Filter one unit into `record`, or report IMPRECISE if it needs the square-root filter.

    It also returns the log density, which holds if there are no flat directions, and then spares
    the pass of `evidence`.

    `stepper` must hold the coefficients of the unit's first row. Once the covariance stops
    changing, rows with the same step, errors and missing entries only move the mean. A quiet
    system has no covariance to move.
    """
    n, p, k, c, work, (y, sigma) = shape.n, shape.p, shape.k, shape.d + 1, record.work, data
    begin(shape, stepper, layout, unit, record, 0.0)
    step = local(shape, work, Filter.step, n, 2 * (n + k))
    mean = local(shape, work, Filter.mean, n, c)
    P = local(shape, work, Filter.P, n, n)
    gains = local(shape, work, Filter.gains, p, n + 1)
    v = local(shape, work, Filter.v, 1, c)
    outputs = local(shape, work, Filter.outputs, p, n + k + 1)
    errors = local(shape, work, Filter.errors, 1, p)  # the latest row's variances; −1 where missing
    peak = local(shape, work, Filter.peak, 2, n + p)
    assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
    assign(mean, view(record.means, 0, n, c))
    assign(P, view(record.covariances, 0, n, n))
    clear(step)
    clear(errors)
    allow_renewal(shape, stepper, layout, unit, peak, work)

    first, slot, current, steady = layout.bounds[unit], 0, np.nan, False
    i, end = first, layout.bounds[unit + 1]
    logs, product, squares, count = 0.0, 1.0, 0.0, 0
    while i < end:
        if is_interrupted(shape, i):
            return INTERRUPTED, 0.0
        row, entry = natural(layout.order[natural(i)]), natural(i - first + 1)
        h = -1.0 if i == first else layout.steps[i]
        if shape.varying and i > first:
            load_for(shape, system, stepper, row, h)
            assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
        repeats = h == current and not shape.varying
        if not repeats:
            current, steady = h, False
            status = look_up(shape, stepper, table, layout.leads, unit, h, step, work)
            if status != OK:
                return status, 0.0
        for o in range(p):
            error = -1.0 if np.isnan(y[row, o]) else sigma[row if len(sigma) > 1 else 0, o] ** 2
            steady &= error == errors[0, o]
            errors[0, o] = error

        if not steady:
            sound = shape.quiet > 0 or propagate(shape, stepper, step, P, peak, work)
            clear(gains)
            for o in range(p):
                if shape.quiet and not errors[0, o] < 0:
                    gains[o, n] = 1.0 / errors[0, o]
                    sound &= 0 < errors[0, o] < np.inf
                elif not errors[0, o] < 0:
                    gain = at(gains, o, 0, 1, n + 1)
                    sound &= observe(shape, outputs, o, errors[0, o], P, gain, peak, work)
            if not sound:
                return IMPRECISE, 0.0
            mirror(shape, P)
            steady = repeats and is_steady(shape, P, view(record.covariances, slot, n, n))
            slot += 1
            assign(view(record.covariances, slot, n, n), P)
            assign(view(record.moves, slot, n, n), step)
            assign(view(record.gains, slot, p, n + 1), gains)

        predict_mean(shape, stepper, layout, i, i == first, step, mean, work)
        for o in range(p):
            if errors[0, o] < 0:
                clear(v)
            else:
                residual(shape, outputs, o, layout.inputs, row, y[row, o], mean, v)
                add_product(mean, 1.0, at(gains, o, 0, 1, n).T, v)
                logs, product = times(logs, product, gains[o, n])
                squares, count = squares + gains[o, n] * v[0, 0] ** 2, count + 1
            assign(at(view(record.residuals, entry, p, c), o, 0, 1, c), v)
        assign(view(record.means, entry, n, c), mean)
        record.slots[entry] = slot
        if steady and errors[0, 0] >= 0 and is_plain(shape, sigma):
            known, each = (step, outputs, gains), np.log(gains[0, n])
            more, stretch = steady_filter(shape, layout, y, record, (i, entry, end), known, mean)
            logs, squares = logs + more * each, squares + gains[0, n] * stretch
            i, count = i + more, count + more
        i += 1
    density = 0.5 * (logs + np.log(product) - squares - count * np.log(2 * np.pi))
    return OK if shape.d > 0 or np.isfinite(density) else OVERFLOW, density

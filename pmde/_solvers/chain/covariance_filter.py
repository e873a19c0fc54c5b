"""The Kalman filter on covariances: fast, and aware of when it has lost too many digits."""

import numpy as np

from pmde._solvers.chain.record import (
    Record,
    begin,
    carry,
    has_settled,
    mirror,
    predict_mean,
    residual,
)
from pmde._solvers.chain.steps import Stepper, discretise
from pmde._solvers.chain.system import IMPRECISE, OK, Layout, Shape
from pmde._solvers.jit import inner
from pmde._solvers.small import add, add_product, assign, clear, local, multiply, view
from pmde._solvers.small import window as at

# A variance this far below its earlier size is a difference with only nine digits left.
SHRINKAGE = 1e-7


@inner
def covariance_filter(
    shape: Shape,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    y: np.ndarray,
    sigma: np.ndarray,
    record: Record,
) -> int:
    """Filter one unit into `record`, or report IMPRECISE if it needs the square-root filter.

    Once the covariance stops changing, rows with the same step, errors and missing entries only
    move the mean.
    """
    n, p, k, c, work = shape.n, shape.p, shape.k, shape.d + 1, record.work
    begin(shape, stepper, layout, unit, record, 0.0)
    step, mean = local(shape, work, 0, n, 2 * (n + k)), local(shape, work, 1, n, c)
    P, before = local(shape, work, 2, n, n), local(shape, work, 3, n, n)
    moved, cross = local(shape, work, 4, n, n), local(shape, work, 5, 1, n)
    gains, v = local(shape, work, 6, p, n + 1), local(shape, work, 7, 1, c)
    outputs = local(shape, work, 8, p, n + k + 1)
    errors = local(shape, work, 9, 1, p)  # the latest row's variances; −1 where missing
    peak = local(shape, work, 10, 1, n + p)  # the largest variance of each state and output
    assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
    assign(mean, view(record.means, 0, n, c))
    assign(P, view(record.covariances, 0, n, n))
    clear(step)
    clear(errors)
    clear(peak)

    first, slot, current, steady = layout.bounds[unit], 0, np.nan, False
    for i in range(first, layout.bounds[unit + 1]):
        row, entry = layout.order[i], i - first + 1
        h = -1.0 if i == first else layout.steps[i]
        if h != current:
            current, steady = h, False
            status = discretise(shape, stepper, layout.leads, unit, h, step)
            if status != OK:
                return status
        for o in range(p):
            error = -1.0 if np.isnan(y[row, o]) else sigma[row if len(sigma) > 1 else 0, o] ** 2
            steady &= error == errors[0, o]
            errors[0, o] = error

        if not steady:
            assign(before, P)
            carry(shape, stepper, step, before, moved)
            carry(shape, stepper, step, moved.T, P)
            add(P, 1.0, at(step, 0, n, n, n))
            sound = True
            for j in range(n):
                peak[0, j] = max(peak[0, j], P[j, j])
                sound &= P[j, j] >= SHRINKAGE * peak[0, j]
            clear(gains)
            for o in range(p):
                if errors[0, o] < 0:
                    continue
                multiply(cross, at(outputs, o, 0, 1, n), P)
                S, bulk = errors[0, o], 0.0
                for j in range(n):
                    S += cross[0, j] * outputs[o, j]
                    bulk += P[j, j] * outputs[o, j] ** 2
                peak[0, n + o] = max(peak[0, n + o], bulk)
                sound &= SHRINKAGE * peak[0, n + o] < S < np.inf
                gains[o, n] = 1.0 / S
                add(at(gains, o, 0, 1, n), gains[o, n], cross)
                add_product(P, -1.0, cross.T, at(gains, o, 0, 1, n))
            if not sound:
                return IMPRECISE
            mirror(shape, P)
            steady = has_settled(shape, P, before)
            slot += 1
            assign(view(record.covariances, slot, n, n), P)
            assign(view(record.gains, slot, p, n + 1), gains)

        predict_mean(shape, stepper, layout, i, i == first, step, mean, work)
        for o in range(p):
            if errors[0, o] < 0:
                clear(v)
            else:
                residual(shape, outputs, o, layout.inputs, row, y[row, o], mean, v)
                add_product(mean, 1.0, at(gains, o, 0, 1, n).T, v)
            assign(at(view(record.residuals, entry, p, c), o, 0, 1, c), v)
        assign(view(record.means, entry, n, c), mean)
        record.slots[entry] = slot
    return OK

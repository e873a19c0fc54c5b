"""The log density of all units' readings with its gradient, and leave-one-out terms."""

import numpy as np

from pmde._jit import allocating, kernel, only_if
from pmde._solvers.chain.adjoint import adjoint
from pmde._solvers.chain.anchors import new_anchors, tabulate, tabulate_reverse
from pmde._solvers.chain.covariance_filter import covariance_filter
from pmde._solvers.chain.evidence import evidence
from pmde._solvers.chain.interrupts import was_interrupted
from pmde._solvers.chain.record import Record, new_record
from pmde._solvers.chain.root_adjoint import root_adjoint
from pmde._solvers.chain.root_filter import root_filter, trail_columns
from pmde._solvers.chain.system import (
    ARGUMENTS,
    IMPRECISE,
    INTERRUPTED,
    OK,
    OVERFLOW,
    Layout,
    Shape,
    check_sizes,
    collect,
    unpack,
)
from pmde._solvers.chain.taylor import Stepper, expand, expand_reverse, new_stepper, survey


# A fixed build leaves this rare case to the general one.
@only_if(fixed=False, otherwise=(IMPRECISE, 0.0))
@allocating
def _by_roots(
    shape: Shape,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    y: np.ndarray,
    sigma: np.ndarray,
    record: Record,
    gy: np.ndarray,
    gsigma: np.ndarray,
    precision: np.ndarray,
) -> tuple[int, float]:
    """Return one unit's status and log density, and add its gradient, all in square-root form."""
    entries = layout.bounds[unit + 1] - layout.bounds[unit] + 1
    trail, part = np.empty((entries, 2 * shape.n * trail_columns(shape))), 0.0
    status = root_filter(shape, stepper, layout, unit, y, sigma, record, trail)[0]
    if status == OK:
        status, part = evidence(shape, stepper, layout, unit, y, record, np.empty((0, 0)))
    if status == OK:
        spare = np.empty((shape.p, 1 + shape.d + 2 * shape.n + shape.p))
        root_adjoint(
            shape, stepper, layout, unit, sigma, record, trail, spare, gy, gsigma, precision
        )
    return status, part


@allocating
def _finite(array: np.ndarray) -> bool:
    total = 0.0
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            total += array[i, j]
    return np.isfinite(total)


@kernel(ARGUMENTS + " f2 f2 i1")
def likelihood(
    shape: Shape,
    values: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    leads: np.ndarray,
    inputs: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    leave_one_out: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Return a status, the log density, and its gradients for `values`, `y` and `sigma`.

    `y` is (rows, p) with NaN where missing, and `sigma` is (rows, p) or (1, p). Any failure gives
    −inf and zero gradients. If ``leave_one_out[0]`` is set, the last result is the diagonal of the
    readings' precision matrix; it is 0 for a reading that no other can predict.
    """
    layout = Layout(order, bounds, steps, leads, inputs)
    check_sizes(values, layout, y, sigma)
    stepper, record = new_stepper(shape, blocks, layout), new_record(shape, layout)
    anchors = new_anchors(shape, stepper, len(y) if len(values) == 1 else len(record.slots))
    gvalues, gy, gsigma = np.zeros(values.shape), np.empty(y.shape), np.zeros(sigma.shape)
    precision, nothing = np.empty((len(y) * leave_one_out[0], y.shape[1])), np.empty((0, 0))
    total, status, shared = np.zeros(1), np.zeros(1, np.int64), len(values) == 1
    for i in range(len(sigma)):
        for o in range(shape.p):
            if sigma[i, o] < 0:
                status[0] = OVERFLOW

    units = len(bounds) - 1
    for unit in range(units if status[0] == OK else 0):
        own, rows = 0 if shared else unit, bounds[unit + 1] - bounds[unit]
        if own == unit:
            unpack(values, slots, own, stepper.theta)
            expand(shape, stepper)
            found = stepper.steps if shared else survey(layout, bounds[unit], bounds[unit + 1])
            tabulate(shape, stepper, anchors, found)
        if rows > 0:
            status[0] = covariance_filter(shape, stepper, anchors, layout, unit, y, sigma, record)
            part = 0.0
            if status[0] == IMPRECISE:
                status[0], part = _by_roots(
                    shape, stepper, layout, unit, y, sigma, record, gy, gsigma, precision
                )
            elif status[0] == OK:
                status[0], part = evidence(shape, stepper, layout, unit, y, record, nothing)
                if status[0] == OK:
                    adjoint(
                        shape, stepper, anchors, layout, unit, sigma, record, gy, gsigma, precision
                    )
            if status[0] != OK:
                break
            total[0] += part
        if not shared or unit == units - 1:
            tabulate_reverse(shape, stepper, anchors)
            expand_reverse(shape, stepper)
            collect(stepper.gtheta, slots, own, gvalues)

    if was_interrupted(shape, len(order)):
        status[0] = INTERRUPTED
    if status[0] == OK and not (np.isfinite(total[0]) and _finite(gvalues) and _finite(gsigma)):
        status[0] = OVERFLOW
    if status[0] != OK:
        total[0] = -np.inf
        gvalues, gy, gsigma = np.zeros(values.shape), np.zeros(y.shape), np.zeros(sigma.shape)
    return status, total, gvalues, gy, gsigma, precision

"""The log density of all units' readings with its gradient, and leave-one-out terms."""

from typing import Annotated

import numpy as np

from pmde._jit import Compiled, Ints, allocating, only_if, returned
from pmde._solvers.kalman.adjoint import adjoint
from pmde._solvers.kalman.covariance_filter import covariance_filter
from pmde._solvers.kalman.evidence import evidence
from pmde._solvers.kalman.interrupts import was_interrupted
from pmde._solvers.kalman.record import Record, new_record
from pmde._solvers.kalman.root_adjoint import root_adjoint
from pmde._solvers.kalman.root_filter import link_columns, root_filter
from pmde._solvers.kalman.system import (
    IMPRECISE,
    INTERRUPTED,
    OK,
    OVERFLOW,
    Coefficients,
    Data,
    Density,
    Layout,
    Shape,
    check_sizes,
    set_of,
)
from pmde._solvers.kalman.table import new_table, tabulate, tabulate_reverse
from pmde._solvers.kalman.taylor import Stepper, load, new_stepper, survey, unload

# What a call wants beside the log density. Each includes those before it.
VALUE, GRADIENT, PRECISION = range(3)


# A fixed build leaves this rare case to the general one.
@only_if(fixed=False, otherwise=(IMPRECISE, 0.0))
@allocating
def _by_roots(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    data: Data,
    record: Record,
    out: Density,
) -> tuple[int, float]:
    """Return one unit's status and log density, and add its gradient, all in square-root form."""
    entries, nothing = layout.bounds[unit + 1] - layout.bounds[unit] + 1, np.empty((0, 0))
    links, part = np.empty((entries, 2 * shape.n * link_columns(shape))), 0.0
    status = root_filter(shape, system, stepper, layout, unit, data, record, links, nothing)[0]
    if status == OK:
        status, part = evidence(shape, system, stepper, layout, unit, data.y, record, nothing)
    if status == OK:
        spare = np.empty((shape.p, 1 + shape.d + 2 * shape.n + shape.p))
        root_adjoint(shape, system, stepper, layout, unit, data.sigma, record, links, spare, out)
    return status, part


@allocating
def _finite(array: np.ndarray) -> bool:
    total = 0.0
    for i in range(array.shape[0]):
        for j in range(array.shape[1]):
            total += array[i, j]
    return np.isfinite(total)


@Compiled
def likelihood(
    shape: Shape,
    system: Coefficients,
    layout: Layout,
    data: Data,
    wanted: Annotated[Ints, "1"],
) -> Density:
    """Gradients that are not `wanted` mean nothing."""
    values, bounds, (y, sigma) = system.values, layout.bounds, data
    check_sizes(shape, system, layout, len(y), len(sigma))
    shared = len(values) == 1 and not shape.varying
    stepper, record = new_stepper(shape, system, layout), new_record(shape, layout)
    table = new_table(shape, stepper, len(y) if shared else len(record.slots))
    precision, nothing = np.empty((len(y) * (wanted[0] == PRECISION), y.shape[1])), np.empty((0, 0))
    total, parts, status = np.zeros(1), np.zeros(len(bounds) - 1), np.zeros(1, np.int64)
    gvalues, gy, gsigma = np.zeros(values.shape), np.empty(y.shape), np.zeros(sigma.shape)
    out = Density(status, total, parts, gvalues, gy, gsigma, precision)
    for i in range(len(sigma)):
        for o in range(shape.p):
            if sigma[i, o] < 0:
                status[0] = OVERFLOW
    for unit in range(len(parts) * (status[0] != OK)):
        parts[unit] = -np.inf

    for unit in range(len(bounds) - 1 if status[0] == OK else 0):
        first, end = bounds[unit], bounds[unit + 1]
        if first == end:
            continue
        own, part = set_of(shape, system, layout, unit), 0.0
        if first == 0 or not shared:
            load(shape, system, stepper, own)
            tabulate(shape, stepper, table, stepper.steps if shared else survey(layout, first, end))
        found = covariance_filter(shape, system, stepper, table, layout, unit, data, record)
        backward = wanted[0] != VALUE and status[0] == OK
        if found == IMPRECISE:
            found, part = _by_roots(shape, system, stepper, layout, unit, data, record, out)
        elif found == OK:
            found, part = evidence(shape, system, stepper, layout, unit, y, record, nothing)
            if found == OK and backward:
                adjoint(shape, system, stepper, table, layout, unit, sigma, record, out)
        if found in (IMPRECISE, INTERRUPTED):
            status[0] = found
            break
        status[0] = found if status[0] == OK else status[0]
        parts[unit] = part if found == OK else -np.inf
        total[0] += part
        if backward and found == OK and (end == len(y) or not shared):
            tabulate_reverse(shape, stepper, table)
            unload(shape, system, stepper, own, out.gvalues)

    if was_interrupted(shape, len(y)):
        status[0] = INTERRUPTED
    finite = np.isfinite(total[0]) and _finite(out.gvalues) and _finite(out.gsigma)
    if status[0] == OK and not finite:
        status[0] = OVERFLOW
    if status[0] == OK:
        return returned(out)
    total[0] = -np.inf
    gvalues, gy, gsigma = np.zeros(values.shape), np.zeros(y.shape), np.zeros(sigma.shape)
    return returned(Density(status, total, parts, gvalues, gy, gsigma, precision))

"""The log density of all units' readings with its gradient, and leave-one-out terms."""

from typing import Annotated

import numpy as np

from pmde._jit import Compiled, Ints, allocating, inline, only_if, returned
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


@allocating
def new_density(
    shape: Shape, system: Coefficients, layout: Layout, data: Data, wanted: int
) -> Density:
    """Nothing yet, or the failure of a negative sigma."""
    y, sigma = data
    check_sizes(shape, system, layout, len(y), len(sigma))
    precision = np.empty((len(y) * (wanted == PRECISION), y.shape[1]))
    total, parts, status = np.zeros(1), np.zeros(len(layout.bounds) - 1), np.zeros(1, np.int64)
    for i in range(len(sigma)):
        for o in range(shape.p):
            if sigma[i, o] < 0:
                status[0] = OVERFLOW
    for unit in range(len(parts) * (status[0] != OK)):
        parts[unit] = -np.inf
    gvalues, gy, gsigma = np.zeros(system.values.shape), np.empty(y.shape), np.zeros(sigma.shape)
    return Density(status, total, parts, gvalues, gy, gsigma, precision)


@inline
def tally(out: Density, unit: int, found: int, part: float) -> bool:
    """Add a unit's status and log density. Returns whether to go on to the next."""
    goes_on = found != IMPRECISE and found != INTERRUPTED
    out.status[0] = out.status[0] if out.status[0] != OK and goes_on else found
    out.parts[unit] = part if found == OK else -np.inf
    out.total[0] += part
    return goes_on


@allocating
def close_density(shape: Shape, out: Density) -> Density:
    """`out`, or what a failure gives."""
    status, total, parts, gvalues, gy, gsigma, precision = out
    if was_interrupted(shape, len(gy)):
        status[0] = INTERRUPTED
    if status[0] == OK and not (np.isfinite(total[0]) and _finite(gvalues) and _finite(gsigma)):
        status[0] = OVERFLOW
    if status[0] == OK:
        return out
    total[0] = -np.inf
    gvalues, gy, gsigma = np.zeros(gvalues.shape), np.zeros(gy.shape), np.zeros(gsigma.shape)
    return Density(status, total, parts, gvalues, gy, gsigma, precision)


@Compiled
def likelihood(
    shape: Shape, system: Coefficients, layout: Layout, data: Data, wanted: Annotated[Ints, "2"]
) -> Density:
    """`wanted` has a level, and how many of the first entries are constants.

    Gradients beyond that level, and for those constants in F and C, mean nothing.
    """
    bounds, (y, sigma), nothing = layout.bounds, data, np.empty((0, 0))
    out = new_density(shape, system, layout, data, wanted[0])
    shared = len(system.values) == 1 and not shape.varying
    stepper, record = new_stepper(shape, system, layout), new_record(shape, layout)
    table = new_table(shape, stepper, len(y) if shared else len(record.slots))
    for unit in range(len(bounds) - 1 if out.status[0] == OK else 0):
        first, end = bounds[unit], bounds[unit + 1]
        if first == end:
            continue
        own = set_of(shape, system, layout, unit)
        if first == 0 or not shared:
            load(shape, system, stepper, own)
            tabulate(shape, stepper, table, stepper.steps if shared else survey(layout, first, end))
        found, part = covariance_filter(shape, system, stepper, table, layout, unit, data, record)
        backward = wanted[0] != VALUE and out.status[0] == OK
        if found == IMPRECISE:
            found, part = _by_roots(shape, system, stepper, layout, unit, data, record, out)
        elif found == OK:
            if shape.d > 0:
                found, part = evidence(shape, system, stepper, layout, unit, y, record, nothing)
            if found == OK and backward:
                adjoint(shape, system, stepper, table, layout, unit, sigma, record, out)
        if not tally(out, unit, found, part):
            break
        if backward and found == OK and (end == len(y) or not shared):
            tabulate_reverse(shape, stepper, table)
            unload(shape, system, stepper, own, out.gvalues)
    return returned(close_density(shape, out))

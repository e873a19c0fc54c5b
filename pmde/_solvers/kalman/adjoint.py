"""The reverse pass of the filter: the gradient of the log density for every coefficient.

With the filter's state distributed as N(m, P), the gradient of the later readings' log density is
r for m and (rrᵀ − N)/2 for P. Summing products over the 1 + d columns of r averages them over the
posterior of the flat directions.
"""

import numpy as np

from pmde._jit import apart, inline
from pmde._jit.small import add, add_product, assign, clear, local, multiply, natural, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.record import Record, carry, is_steady, mirror, start_reverse
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.steady import is_plain, steady_adjoint
from pmde._solvers.kalman.system import Coefficients, Density, Layout, Shape, drive, extent
from pmde._solvers.kalman.table import StepTable, look_up_reverse
from pmde._solvers.kalman.taylor import Stepper, load_for, unload


@inline
def unread(
    shape: Shape,
    outputs: np.ndarray,
    record: Record,
    slot: int,
    N: np.ndarray,
    terms: np.ndarray,
    for_outputs: bool,
) -> None:
    """Take N back over a row's readings.

    `terms` receives, for each reading, the part of C's gradient that does not depend on the data,
    if that is wanted, and then the reading's diagonal entry in the precision of all readings.
    """
    n, p, work = shape.n, shape.p, record.work
    P = local(shape, work, Filter.P, n, n)
    NK = local(shape, work, Filter.NK, 1, n)
    gains = view(record.gains, slot, p, n + 1)
    if for_outputs:
        assign(P, view(record.covariances, slot, n, n))
    clear(at(terms, 0, 0, p, n + 1))
    for o in range(p - 1, -1, -1):
        if gains[o, n] == 0:
            continue
        K, C = at(gains, o, 0, 1, n), at(outputs, o, 0, 1, n)
        multiply(NK, K, at(N, 0, 0, n, n))
        terms[o, n] = gains[o, n]
        add_product(at(terms, o, n, 1, 1), 1.0, NK, K.T)
        if for_outputs:
            multiply(at(terms, o, 0, 1, n), NK, P)
            add(at(terms, o, 0, 1, n), -1.0, K)
        add_product(at(N, 0, 0, n, n), -1.0, NK.T, C)
        add(NK, -terms[o, n], C)
        add_product(at(N, 0, 0, n, n), -1.0, C.T, NK)
        if o > 0 and for_outputs:
            add_product(P, 1.0 / gains[o, n], K.T, K)


@inline
def read_back(
    shape: Shape,
    layout: Layout,
    record: Record,
    sigma: np.ndarray,
    where: tuple[int, int, int],
    known: tuple[np.ndarray, np.ndarray, np.ndarray],
    r: np.ndarray,
    sums: tuple[np.ndarray, np.ndarray],
    out: Density,
) -> None:
    """Take r back over a row's readings, and add their gradients to `sums` and `out`."""
    (row, entry, slot), (outputs, read_terms, smoothed), (goutputs, gshared) = where, known, sums
    n, p, k, c = shape.n, shape.p, shape.k, shape.d + 1
    u = local(shape, record.work, Filter.u, 1, c)
    gains, residuals = view(record.gains, slot, p, n + 1), view(record.residuals, entry, p, c)
    for o in range(p - 1, -1, -1):
        clear(u)
        add(u, gains[o, n], at(residuals, o, 0, 1, c))
        add_product(u, -1.0, at(gains, o, 0, 1, n), r)
        add_product(r, 1.0, at(outputs, o, 0, 1, n).T, u)
        add_product(at(goutputs, o, 0, 1, n), 1.0, u, smoothed.T)
        add(at(goutputs, o, 0, 1, n), 1.0, at(read_terms, o, 0, 1, n))
        for j in range(k):
            goutputs[o, n + j] += u[0, 0] * layout.inputs[row, j]
        goutputs[o, n + k] += u[0, 0]
        diagonal = read_terms[o, n]
        for column in range(1, c):
            diagonal -= u[0, column] ** 2
        out.gy[row, o] = -u[0, 0]
        if len(sigma) == 1:
            gshared[0, o] += u[0, 0] ** 2 - diagonal
        elif gains[o, n] != 0:
            out.gsigma[row, o] = sigma[row, o] * (u[0, 0] ** 2 - diagonal)
        if len(out.precision):
            out.precision[row, o] = diagonal if diagonal > 1e-12 * read_terms[o, n] else 0.0


@inline
def close_adjoint(
    shape: Shape,
    stepper: Stepper,
    sigma: np.ndarray,
    r: np.ndarray,
    N: np.ndarray,
    gP: np.ndarray,
    sums: tuple[np.ndarray, np.ndarray],
    out: Density,
) -> None:
    """Add the gradients for the start, and the `sums` of `read_back`. `gP` is work space."""
    goutputs, gshared = sums
    clear(gP)
    add_product(gP, 0.5, r, r.T)
    add(gP, -0.5, N)
    start_reverse(shape, stepper, r, gP)
    add(at(stepper.gtheta, shape.n, 0, shape.p, shape.n + shape.k + 1), 1.0, goutputs)
    for o in range(shape.p if len(sigma) == 1 else 0):
        out.gsigma[0, o] += sigma[0, o] * gshared[0, o] if gshared[0, o] != 0 else 0.0


@apart
def adjoint(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    table: StepTable,
    layout: Layout,
    unit: int,
    sigma: np.ndarray,
    record: Record,
    out: Density,
) -> None:
    """Add one unit's gradient to `out`. That for the first row's set stays in `stepper`."""
    gy, precision = out.gy, out.precision
    n, p, k, c, work = shape.n, shape.p, shape.k, shape.d + 1, record.work
    A = local(shape, work, Filter.A, n, n)
    gstep = local(shape, work, Filter.gstep, n, 2 * (n + k))
    r = local(shape, work, Filter.r, n, c)
    N = local(shape, work, Filter.N, n, n)
    ahead = local(shape, work, Filter.ahead, n, c)
    before = local(shape, work, Filter.before, n, n)
    smoothed = local(shape, work, Filter.smoothed, n, c)
    outputs = local(shape, work, Filter.outputs, p, n + k + 1)
    goutputs = local(shape, work, Filter.goutputs, p, n + k + 1)
    # What N contributes to the gradient at each row: for the readings, and for A and Q.
    read_terms = local(shape, work, Filter.read_terms, p, n + 1)
    step_terms = local(shape, work, Filter.step_terms, n, 2 * n)
    AN = local(shape, work, Filter.AN, n, n)
    push = local(shape, work, Filter.push, 2 * k, 1)
    gshared = local(shape, work, Filter.gshared, 1, p)
    assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
    clear(gstep)
    clear(r)
    clear(N)
    clear(goutputs)
    clear(step_terms)
    clear(gshared)

    first, last = layout.bounds[unit], layout.bounds[unit + 1] - 1
    assign(smoothed, view(record.means, last - first + 1, n, c))
    fresh, steady = True, False
    i = last
    while i >= first and not is_interrupted(shape, i):
        row, entry = natural(layout.order[natural(i)]), natural(i - first + 1)
        slot, earlier = record.slots[entry], record.slots[entry - 1]
        if steady and slot == earlier and is_plain(shape, sigma) and not len(precision):
            known, moving = (A, outputs), (r, smoothed, gstep, goutputs)
            count, squares = steady_adjoint(
                shape, stepper.blocks, layout, record, (i, entry), known, moving, gy
            )
            add(at(gstep, 0, 0, n, 2 * n), float(count), step_terms)
            add(at(goutputs, 0, 0, 1, n), float(count), read_terms)
            gshared[0, 0] += squares - count * read_terms[0, n]
            i -= count
            continue
        if shape.varying:
            load_for(shape, system, stepper, row, -1.0 if i == first else layout.steps[i])
            assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
        if fresh:
            assign(A, view(record.moves, slot, n, n))
        P = view(record.covariances, earlier, n, n)

        if shape.quiet:
            clear(read_terms)
            assign(at(read_terms, 0, n, p, 1), at(view(record.gains, slot, p, n + 1), 0, n, p, 1))
            steady = slot == earlier
        elif not (steady and slot == earlier):
            assign(before, N)
            unread(shape, outputs, record, slot, N, read_terms, True)
            carry(shape, stepper, A.T, N, AN)
            for b in range(shape.blocks):
                lo, w = extent(shape, stepper.blocks, b)
                clear(at(step_terms, lo, lo, w, w))
                clear(at(step_terms, lo, n + lo, w, w))
                gA = at(step_terms, lo, lo, w, w)
                add_product(gA, -1.0, at(AN, 0, lo, n, w).T, at(P, 0, lo, n, w))
                add(at(step_terms, lo, n + lo, w, w), -0.5, at(N, lo, lo, w, w))
            carry(shape, stepper, A.T, AN.T, N)
            mirror(shape, N)
            steady = slot == earlier and is_steady(shape, N, before)

        terms, sums = (outputs, read_terms, smoothed), (goutputs, gshared)
        read_back(shape, layout, record, sigma, (row, entry, slot), terms, r, sums, out)

        assign(ahead, r)
        for b in range(shape.blocks):
            lo, w = extent(shape, stepper.blocks, b)
            multiply(at(r, lo, 0, w, c), at(A, lo, lo, w, w).T, at(ahead, lo, 0, w, c))
        assign(smoothed, view(record.means, entry - 1, n, c))
        add_product(smoothed, 1.0, P, r)
        for b in range(shape.blocks):
            lo, w = extent(shape, stepper.blocks, b)
            part = at(ahead, lo, 0, w, c)
            gA, gQ = at(gstep, lo, lo, w, w), at(gstep, lo, n + lo, w, w)
            add_product(gA, 1.0, part, at(smoothed, lo, 0, w, c).T)
            add_product(gQ, 0.5, part, part.T)
            add(gA, 1.0, at(step_terms, lo, lo, w, w))
            add(gQ, 1.0, at(step_terms, lo, n + lo, w, w))
        drive(shape, layout, i, i == first, push)
        add_product(at(gstep, 0, 2 * n, n, 2 * k), 1.0, at(ahead, 0, 0, n, 1), push.T)

        fresh = shape.varying > 0 or i <= first + 1 or layout.steps[i - 1] != layout.steps[i]
        if fresh:
            h = -1.0 if i == first else layout.steps[i]
            look_up_reverse(shape, stepper, table, layout.leads, unit, h, gstep, work)
            clear(gstep)
        if shape.varying and i > first:
            add(at(stepper.gtheta, n, 0, p, n + k + 1), 1.0, goutputs)
            clear(goutputs)
            unload(shape, system, stepper, row, out.gvalues)
        i -= 1

    close_adjoint(shape, stepper, sigma, r, N, before, (goutputs, gshared), out)

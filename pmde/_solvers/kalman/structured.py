"""`likelihood` for many states: quadratic time a row where A is sparse, and little memory.

The filter keeps its state only at the start of each stretch of about √rows, and the pass back
filters each stretch again. The gradient is formed just for the entries that can change.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Ints, allocating, apart, inner, returned
from pmde._jit.small import add, add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.adjoint import close_adjoint, read_back, unread
from pmde._solvers.kalman.covariance_filter import add_noise, allow_renewal, observe
from pmde._solvers.kalman.evidence import absorb, solve_flat
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.likelihood import VALUE, close_density, new_density, tally
from pmde._solvers.kalman.observability import pinned_from
from pmde._solvers.kalman.record import Record, begin, drive_mean, mirror, record_for, residual
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.sparse_steps import Steps, new_steps, release, take, times
from pmde._solvers.kalman.system import (
    IMPRECISE,
    INTERRUPTED,
    OK,
    OVERFLOW,
    UNPINNED,
    Coefficients,
    Data,
    Density,
    Layout,
    Shape,
    drive,
    extent,
    is_discrete,
    set_of,
    theta_columns,
)
from pmde._solvers.kalman.taylor import Stepper, load, new_stepper, unload


class Wanted(NamedTuple):
    """The parts of a step that the gradient needs."""

    entries: np.ndarray  # of [A | Q], in a discrete block's single step: block, row, column
    moves: np.ndarray  # for each block, whether its F can change
    states: np.ndarray  # for each state, whether an entry of A or C in its column can
    covariances: bool  # whether any can, so that the gradient needs the filter's covariances


class Pass(NamedTuple):
    """What all of a call's stretches share."""

    stepper: Stepper
    layout: Layout
    data: Data
    held: Steps
    record: Record  # of one stretch; entry 0 is the state before it
    peak: np.ndarray
    gains: np.ndarray  # as in a record, for all of a unit's rows


@allocating
def _wanted(shape: Shape, system: Coefficients, fixed: int) -> Wanted:
    n, noise = shape.n, shape.n + shape.k + 1
    marks = np.zeros((n + shape.p, theta_columns(shape)), np.bool_)
    moves, states = np.zeros(shape.blocks, np.bool_), np.zeros(n, np.bool_)
    for j in range(len(system.slots)):
        row, column = divmod(system.slots[j], theta_columns(shape))
        marks[row, column] |= j >= fixed or column >= n
        if j >= fixed and column < n:
            states[column] = True
    entries, count = np.empty((2 * n * n, 3), np.int64), 0
    for b in range(shape.blocks):
        lo, w = extent(shape, system.blocks, b)
        for i in range(lo, lo + w):
            for j in range(lo, lo + w):
                moves[b] |= marks[i, j]
                is_shared = False
                for source in range(noise, noise + shape.g):
                    is_shared |= marks[i, source] & marks[j, source]
                for column in (j, n + j):
                    if marks[i, j] if column < n else is_shared:
                        entries[count, 0], entries[count, 1], entries[count, 2] = b, i, column
                        count += 1
    return Wanted(entries[:count], moves, states, bool(states.any()))


@inner
def _dot(a: np.ndarray, i: int, b: np.ndarray, j: int) -> float:
    """Of two rows, in two sums so that neither waits for the other."""
    size, even, odd = a.shape[1], 0.0, 0.0
    for column in range(size // 2):
        even += a[i, 2 * column] * b[j, 2 * column]
        odd += a[i, 2 * column + 1] * b[j, 2 * column + 1]
    return even + odd + (a[i, size - 1] * b[j, size - 1] if size % 2 else 0.0)


@inner
def _covariance(shape: Shape, own: Pass, slot: int, row: int, entry: int) -> bool:
    """Write an entry's covariance and gains; returns whether they are precise."""
    stepper, (y, sigma), held, record, work = (
        own.stepper,
        own.data,
        own.held,
        own.record,
        own.record.work,
    )
    n, p, k = shape.n, shape.p, shape.k
    moved, turned = local(shape, work, Filter.moved, n, n), local(shape, work, Filter.before, n, n)
    P, gains = view(record.covariances, entry, n, n), view(record.gains, entry, p, n + 1)
    times(shape, held, slot, False, view(record.covariances, entry - 1, n, n), moved)
    assign(turned, moved.T)
    times(shape, held, slot, False, turned, P)
    sound = add_noise(shape, stepper, view(held.steps, slot, n, 2 * (n + k)), P, own.peak)
    clear(gains)
    for o in range(p):
        if not np.isnan(y[row, o]):
            error, gain = sigma[row if len(sigma) > 1 else 0, o] ** 2, at(gains, o, 0, 1, n + 1)
            outputs = at(stepper.theta, n, 0, p, n + k + 1)
            sound &= observe(shape, outputs, o, error, P, gain, own.peak, work)
    mirror(shape, P)
    return sound


@apart
def _filter(shape: Shape, own: Pass, unit: int, first: int, end: int, whole: bool) -> int:
    """Filter some positions into the record. Unless it is `whole`, the gains are known."""
    stepper, layout, y, held, record = own.stepper, own.layout, own.data.y, own.held, own.record
    n, p, k, c = shape.n, shape.p, shape.k, shape.d + 1
    outputs, sound = at(stepper.theta, n, 0, p, n + k + 1), True
    for i in range(first, end):
        row, entry = layout.order[i], i - first + 1
        status, slot = take(shape, stepper, layout, unit, held, i)
        if status != OK or is_interrupted(shape, i):
            return status if status != OK else INTERRUPTED
        gains = view(own.gains, i - layout.bounds[unit], p, n + 1)
        if whole:
            sound &= _covariance(shape, own, slot, row, entry)
            assign(gains, view(record.gains, entry, p, n + 1))
        assign(view(record.gains, entry, p, n + 1), gains)
        step, mean = view(held.steps, slot, n, 2 * (n + k)), view(record.means, entry, n, c)
        times(shape, held, slot, False, view(record.means, entry - 1, n, c), mean)
        drive_mean(shape, layout, i, i == layout.bounds[unit], step, mean, record.work)
        clear(view(record.residuals, entry, p, c))
        for o in range(p):
            if not np.isnan(y[row, o]):
                v = at(view(record.residuals, entry, p, c), o, 0, 1, c)
                residual(shape, outputs, o, layout.inputs, row, y[row, o], mean, v)
                add_product(mean, 1.0, at(gains, o, 0, 1, n).T, v)
    return OK if sound else IMPRECISE


@inner
def _step_back(
    shape: Shape, own: Pass, wanted: Wanted, slot: int, entry: int, state: np.ndarray
) -> None:
    """Take r and N, which `state` holds with the smoothed means, back over a step."""
    stepper, held, record, n, c = own.stepper, own.held, own.record, shape.n, shape.d + 1
    r, N, smoothed = view(state, 0, n, c), view(state, 1, n, n), view(state, 2, n, c)
    ahead = local(shape, record.work, Filter.ahead, n, c)
    AN = local(shape, record.work, Filter.AN, n, n)
    NA = local(shape, record.work, Filter.before, n, n)
    P, gstep = (
        view(record.covariances, entry - 1, n, n),
        view(held.gsteps, slot, n, 2 * n + 2 * shape.k),
    )
    assign(ahead, r)
    times(shape, held, slot, True, ahead, r)
    times(shape, held, slot, True, N, AN)
    assign(NA, AN.T)
    if wanted.covariances:
        assign(smoothed, view(record.means, entry - 1, n, c))
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        is_whole = slot != 0 or not is_discrete(shape, stepper.blocks, b)
        part, gA, gQ = at(ahead, lo, 0, w, c), at(gstep, lo, lo, w, w), at(gstep, lo, n + lo, w, w)
        if is_whole:
            add_product(gQ, 0.5, part, part.T)
            add(gQ, -0.5, at(N, lo, lo, w, w))
        if is_whole and wanted.moves[b]:
            add_product(at(smoothed, lo, 0, w, c), 1.0, at(P, lo, 0, w, n), r)
            add_product(gA, 1.0, part, at(smoothed, lo, 0, w, c).T)
            add_product(gA, -1.0, at(NA, lo, 0, w, n), at(P, 0, lo, n, w))
        else:
            for j in range(lo, lo + w):
                if wanted.states[j]:
                    add_product(at(smoothed, j, 0, 1, c), 1.0, at(P, j, 0, 1, n), r)
    for e in range(len(wanted.entries) if slot == 0 else 0):
        b, i, j = wanted.entries[e, 0], wanted.entries[e, 1], wanted.entries[e, 2]
        if is_discrete(shape, stepper.blocks, b) and j < n:
            gstep[i, j] += _dot(ahead, i, smoothed, j) - _dot(NA, i, P, j)
        elif is_discrete(shape, stepper.blocks, b):
            gstep[i, j] += 0.5 * (_dot(ahead, i, ahead, j - n) - N[i, j - n])
    times(shape, held, slot, True, NA, N)
    mirror(shape, N)


@apart
def _adjoint(
    shape: Shape,
    own: Pass,
    wanted: Wanted,
    unit: int,
    span: tuple[int, int],
    state: np.ndarray,
    out: Density,
) -> None:
    """Go back over the stretch in the record. `state` ends with the outputs' gradients."""
    (stepper, layout, data, held, record, _, _), (first, end), work = own, span, own.record.work
    n, p, k, c = shape.n, shape.p, shape.k, shape.d + 1
    r, N, smoothed = view(state, 0, n, c), view(state, 1, n, n), view(state, 2, n, c)
    terms, push = (
        local(shape, work, Filter.read_terms, p, n + 1),
        local(shape, work, Filter.push, 2 * k, 1),
    )
    outputs = at(stepper.theta, n, 0, p, n + k + 1)
    sums = view(state, 3, p, n + k + 1), view(state, 4, 1, p)
    if end == layout.bounds[unit + 1] and wanted.covariances:
        assign(smoothed, view(record.means, end - first, n, c))
    for i in range(end - 1, first - 1, -1):
        entry, slot = i - first + 1, take(shape, stepper, layout, unit, held, i)[1]
        if is_interrupted(shape, i):
            return
        unread(shape, outputs, record, entry, N, terms, wanted.covariances)
        known, where = (outputs, terms, smoothed), (layout.order[i], entry, entry)
        read_back(shape, layout, record, data.sigma, where, known, r, sums, out)
        drive(shape, layout, i, i == layout.bounds[unit], push)
        gstep, held.is_owed[slot] = view(held.gsteps, slot, n, 2 * (n + k)), 1
        add_product(at(gstep, 0, 2 * n, n, 2 * k), 1.0, at(r, 0, 0, n, 1), push.T)
        _step_back(shape, own, wanted, slot, entry, state)


@allocating
def _is_pinned(shape: Shape, system: Coefficients, own: Pass, unit: int) -> bool:
    """`pinned_from`, on as few rows as it takes."""
    (stepper, layout, data, held, _, _, _), n, count = own, shape.n + 0, 0
    first, rows = layout.bounds[unit], layout.bounds[unit + 1] - layout.bounds[unit]
    while count < rows:
        count = min(4 * count + 2 * n, rows)
        store, span = np.empty((count, n * n)), slice(first, first + count)
        for i in range(count):
            slot = take(shape, stepper, layout, unit, held, first + i)[1]
            _copy_move(shape, held, slot, store, i)
        moves, readings = (store, np.arange(count), n), (data.y, layout.order[span], np.nan)
        steps = layout.steps[span]
        if pinned_from(shape, system, stepper.theta, steps, moves, readings, stepper.work) < count:
            return True
    return False


@inner
def _copy_move(shape: Shape, held: Steps, slot: int, store: np.ndarray, i: int) -> None:
    assign(
        view(store, i, shape.n, shape.n), view(held.steps, slot, shape.n, 2 * (shape.n + shape.k))
    )


@inner
def _forward(shape: Shape, own: Pass, unit: int, starts: Record) -> tuple[int, float]:
    """A status and the log density. `starts` receives the state before each stretch."""
    (stepper, layout, _, _, record, peak, _), n, p, c = own, shape.n, shape.p, shape.d + 1
    U, total = (
        local(shape, starts.work, Filter.U, c, c),
        local(shape, starts.work, Filter.total, 1, c),
    )
    clear(U)
    clear(total)
    begin(shape, stepper, layout, unit, record, 0.0)
    allow_renewal(shape, stepper, layout, unit, peak, record.work)
    length, opening, end = len(record.slots) - 1, layout.bounds[unit], layout.bounds[unit + 1]
    logs, squares, count = 0.0, 0.0, 0.0
    for stretch in range((end - opening - 1) // length + 1):
        first, last = opening + stretch * length, length * (stretch > 0)
        assign(view(starts.means, stretch, n, c), view(record.means, last, n, c))
        assign(view(starts.covariances, stretch, n, n), view(record.covariances, last, n, n))
        assign(view(record.means, 0, n, c), view(starts.means, stretch, n, c))
        assign(view(record.covariances, 0, n, n), view(starts.covariances, stretch, n, n))
        status = _filter(shape, own, unit, first, min(first + length, end), shape.n > 0)
        if status != OK:
            return status, 0.0
        for entry in range(1, min(length, end - first) + 1):
            for o in range(p):
                weight = view(record.gains, entry, p, n + 1)[o, n]
                if weight != 0:
                    v = at(view(record.residuals, entry, p, c), o, 0, 1, c)
                    logs, count = logs + np.log(weight), count + 1
                    squares += absorb(shape, v, weight, U, total) * v[0, 0] ** 2
    if not np.isfinite(logs + squares):
        return OVERFLOW, 0.0
    for j in range(1, c):
        logs -= np.log(U[j, j])
    is_seen = solve_flat(shape, U, total, view(starts.flat, 0, c, c))
    density = 0.5 * (logs - squares - (count - shape.d) * np.log(2 * np.pi))
    return OK if is_seen else UNPINNED, density


@inner
def _backward(
    shape: Shape, own: Pass, wanted: Wanted, unit: int, starts: Record, out: Density
) -> None:
    """Add a unit's gradient. Its means are filtered anew around the posterior of β."""
    (stepper, layout, data, held, record, _, _), n, p, c = own, shape.n, shape.p, shape.d + 1
    length, first, end = len(record.slots) - 1, layout.bounds[unit], layout.bounds[unit + 1]
    state, T = starts.work[:5], view(starts.flat, 0, c, c)
    clear(state)
    for stretch in range((end - first - 1) // length, -1, -1):
        multiply(view(record.means, 0, n, c), view(starts.means, stretch, n, c), T)
        assign(view(record.covariances, 0, n, n), view(starts.covariances, stretch, n, n))
        span = first + stretch * length, min(first + (stretch + 1) * length, end)
        if _filter(shape, own, unit, span[0], span[1], wanted.covariances) == INTERRUPTED:
            return
        _adjoint(shape, own, wanted, unit, span, state, out)
    for slot in range(2):
        release(shape, stepper, layout, unit, held, slot)
    sums = view(state, 3, p, n + shape.k + 1), view(state, 4, 1, p)
    gP = local(shape, record.work, Filter.gP, n, n)
    close_adjoint(
        shape, stepper, data.sigma, view(state, 0, n, c), view(state, 1, n, n), gP, sums, out
    )


@Compiled
def structured(
    shape: Shape, system: Coefficients, layout: Layout, data: Data, wanted: Annotated[Ints, "2"]
) -> Density:
    """For constant coefficients with noise. It leaves lost digits to `likelihood`."""
    out, bounds, longest = new_density(shape, system, layout, data, wanted[0]), layout.bounds, 0
    for unit in range(len(bounds) - 1):
        longest = max(longest, bounds[unit + 1] - bounds[unit])
    length, stepper, held = (
        int(longest**0.5) + 1,
        new_stepper(shape, system, layout),
        new_steps(shape),
    )
    record, starts = record_for(shape, length + 1), record_for(shape, length)
    peak, gains = np.empty((2, shape.n + shape.p)), np.empty((longest, shape.p * (shape.n + 1)))
    own = Pass(stepper, layout, data, held, record, peak, gains)
    parts = _wanted(shape, system, wanted[1])
    for unit in range(len(bounds) - 1 if out.status[0] == OK else 0):
        if bounds[unit] == bounds[unit + 1]:
            continue
        index = set_of(shape, system, layout, unit)
        load(shape, system, stepper, index)
        held.lengths[0] = held.lengths[1] = np.nan
        found, part = _forward(shape, own, unit, starts)
        if found == OK and shape.d > 0 and not _is_pinned(shape, system, own, unit):
            found = UNPINNED
        if not tally(out, unit, found, part):
            break
        if wanted[0] != VALUE and out.status[0] == OK:
            _backward(shape, own, parts, unit, starts, out)
            unload(shape, system, stepper, index, out.gvalues)
    return returned(close_density(shape, out))

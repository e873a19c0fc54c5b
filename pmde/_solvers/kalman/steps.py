"""Exact discretisation of a step of any length, and its reverse pass.

A short step is a Taylor series, and a long one is a short one composed with itself. Nothing is
subtracted, inverted or diagonalised, so tiny steps, long gaps, repeated roots and singular F all
keep their accuracy. A stationary start is a step of infinite length.
"""

import numpy as np

from pmde._jit import apart, inline
from pmde._jit.series import spread_series, sum_series
from pmde._jit.small import (
    add,
    add_product,
    assign,
    clear,
    local,
    multiply,
    rescale,
    view,
)
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.scratch import Step
from pmde._solvers.kalman.system import (
    CANCELLED,
    DIFFUSE,
    IMPULSE,
    INTERRUPTED,
    KIND,
    LONGEST_STEP,
    OK,
    OVERFLOW,
    PROPER,
    STATIONARY,
    UNSTABLE,
    WHITE,
    Shape,
    extent,
    is_discrete,
    theta_columns,
)
from pmde._solvers.kalman.taylor import LEVELS, Stepper, terms

# A mode that outlives this many doublings is 1e14 times slower than the fastest, and rounding
# can no longer tell it from an undamped one.
SETTLING = 52
VANISHED = 1e-30  # a size of A that is below rounding, even for a root repeated 16 times
# Doubling leaves five digits if A²'s terms, times the order squared, exceed its modes this much.
HUMP = 2e9


@inline
def _cancels(A: np.ndarray, w: int) -> bool:
    """Whether A² is a small difference of huge terms, in any units of the states."""
    terms, trace, squares = 0.0, 0.0, 0.0
    for i in range(w):
        trace += A[i, i]
        for j in range(w):
            terms, squares = terms + abs(A[i, j] * A[j, i]), squares + A[i, j] * A[j, i]
    terms *= min(w * w, 1000)
    return terms > HUMP and terms * w * w > HUMP * max(trace**2, w * abs(squares))


@inline
def _compose(shape: Shape, stepper: Stepper, b: int, now: np.ndarray, single: bool) -> None:
    """Follow the step `now` by one discrete step, or else by itself."""
    w, k = extent(shape, stepper.blocks, b)[1], shape.k
    later = local(shape, stepper.work, Step.later, w, 2 * (w + k))
    moved = local(shape, stepper.work, Step.moved, w, 2 * (w + k))
    if single:
        assign(later, view(stepper.series, b * stepper.stride, w, 2 * (w + k)))
    else:
        assign(later, now)
    A = at(later, 0, 0, w, w)
    multiply(moved, A, at(now, 0, 0, w, 2 * (w + k)))
    assign(at(now, 0, 0, w, w), at(moved, 0, 0, w, w))
    assign(at(now, 0, w, w, w + 2 * k), at(later, 0, w, w, w + 2 * k))
    add_product(at(now, 0, w, w, w), 1.0, at(moved, 0, w, w, w), A.T)
    add(at(now, 0, 2 * w, w, 2 * k), 1.0, at(moved, 0, 2 * w, w, 2 * k))
    add(at(now, 0, 2 * w + k, w, k), 1.0, at(later, 0, 2 * w, w, k))
    rescale(at(now, 0, 2 * w + k, w, k), 0.5)


@inline
def _isolate(shape: Shape, stepper: Stepper, b: int, step: np.ndarray) -> None:
    """Zero all that ties a block's opening step to its diffuse states and its accumulators."""
    lo, w = extent(shape, stepper.blocks, b)
    for i in range(w if shape.d > 0 or shape.varying else 0):
        if stepper.roles[lo + i] != PROPER:
            clear(at(step, i, 0, 1, 2 * (w + shape.k)))
            clear(at(step, 0, i, w, 1))
            clear(at(step, 0, w + i, w, 1))


@inline
def _reset(shape: Shape, stepper: Stepper, b: int, step: np.ndarray) -> None:
    """Zero the columns of a block's A for the states that begin the step at zero."""
    lo, w = extent(shape, stepper.blocks, b)
    for i in range(w if shape.varying else 0):
        if stepper.theta[lo + i, theta_columns(shape) - 1] != 0:
            clear(at(step, 0, i, w, 1))


@inline
def advance(
    shape: Shape, stepper: Stepper, b: int, tape: int, length: float, now: np.ndarray
) -> int:
    """Write block `b`'s step of positive `length` to `now`, and how it came about to `tape`."""
    w = extent(shape, stepper.blocks, b)[1]
    columns, first, endless = 2 * (w + shape.k), b * stepper.stride, length == np.inf
    # A's diagonal less one. Squaring A itself would round a slow mode's decay away.
    excess = local(shape, stepper.work, Step.excess, 1, w)
    doublings, count, discrete = 0, 0, is_discrete(shape, stepper.blocks, b)
    if discrete:
        assign(now, view(stepper.series, first, w, columns))
        if not (endless or 0 < length <= LONGEST_STEP):
            return OVERFLOW
        count = 0 if endless else int(length)
        while count >> (doublings + 1):
            doublings += 1
    else:
        x = 1.0 if endless else length / stepper.base[b]
        while x > 1 and doublings < LEVELS:
            x, doublings = 0.5 * x, doublings + 1
        if not x <= 1:
            return OVERFLOW
        stepper.fraction[tape] = x
        sum_series(now, stepper.series, first, terms(shape, w, x), x)
        for i in range(w):
            excess[0, i] = now[i, i]
            now[i, i] += 1.0
    if endless:
        doublings = SETTLING
        _isolate(shape, stepper, b, now)
        for i in range(w):
            excess[0, i] = -1.0 if now[i, i] == 0 else excess[0, i]

    level, single = tape * LEVELS, False
    while doublings > 0 or single:
        assign(view(stepper.tape, level, w, columns), now)
        stepper.single[level] = single
        level += 1
        if not single and _cancels(now, w):
            return CANCELLED
        if is_interrupted(shape, doublings):
            return INTERRUPTED
        if not discrete:
            for i in range(w):
                excess[0, i] *= 2.0 + excess[0, i]
                for j in range(w):
                    if j != i:
                        excess[0, i] += now[i, j] * now[j, i]
        _compose(shape, stepper, b, now, single)
        if not discrete:
            for i in range(w):
                near_one = abs(excess[0, i]) < 0.5
                now[i, i] = 1.0 + excess[0, i] if near_one else now[i, i]
                excess[0, i] = excess[0, i] if near_one else now[i, i] - 1.0
        if single:
            single = False
        else:
            doublings -= 1
            single = count > 0 and (count >> doublings) & 1 == 1
        if endless:
            left = 0.0
            for i in range(w):
                for j in range(w):
                    left += abs(now[i, j])
            if left < VANISHED:
                endless, doublings = False, 0
    stepper.depth[tape] = level - tape * LEVELS
    return UNSTABLE if endless else OK


@inline
def retreat(shape: Shape, stepper: Stepper, b: int, tape: int, g: np.ndarray) -> None:
    """The reverse of the latest `advance` on `tape`. It overwrites the step's gradient `g`."""
    w, k = extent(shape, stepper.blocks, b)[1], shape.k
    columns, first = 2 * (w + k), b * stepper.stride
    gmoved = local(shape, stepper.work, Step.gmoved, w, columns)
    glater = local(shape, stepper.work, Step.glater, w, columns)
    for level in range(tape * LEVELS + stepper.depth[tape] - 1, tape * LEVELS - 1, -1):
        if is_interrupted(shape, level - tape * LEVELS):
            return
        single = is_discrete(shape, stepper.blocks, b) and stepper.single[level] != 0
        earlier = view(stepper.tape, level, w, columns)
        A = at(view(stepper.series, first, w, columns) if single else earlier, 0, 0, w, w)
        rescale(at(g, 0, 2 * w + k, w, k), 0.5)
        assign(gmoved, g)
        multiply(at(gmoved, 0, w, w, w), at(g, 0, w, w, w), A)
        assign(glater, g)
        add(at(glater, 0, 2 * w, w, k), 1.0, at(g, 0, 2 * w + k, w, k))
        gA = at(glater, 0, 0, w, w)
        multiply(gA, gmoved, earlier.T)
        add_product(gA, 1.0, at(gmoved, 0, w, w, w), at(earlier, 0, w, w, w))
        multiply(g, A.T, gmoved)
        if single:
            add(view(stepper.gseries, first, w, columns), 1.0, glater)
        else:
            add(g, 1.0, glater)

    if is_discrete(shape, stepper.blocks, b) or stepper.blocks[b, KIND] == WHITE:
        add(view(stepper.gseries, first, w, columns), 1.0, g)
    else:
        x = stepper.fraction[tape]
        spread_series(g, stepper.gseries, first, terms(shape, w, x), x)


@inline
def place(shape: Shape, lo: int, w: int, block: np.ndarray, step: np.ndarray) -> None:
    """Copy the step of the `w` states from `lo` on into the step of all the states."""
    assign(at(step, lo, lo, w, w), block)
    assign(at(step, lo, shape.n + lo, w, w), at(block, 0, w, w, w))
    assign(at(step, lo, 2 * shape.n, w, 2 * shape.k), at(block, 0, 2 * w, w, 2 * shape.k))


@inline
def gather(shape: Shape, lo: int, w: int, block: np.ndarray, step: np.ndarray) -> None:
    """The copy of `place`, the other way."""
    assign(at(block, 0, 0, w, w), at(step, lo, lo, w, w))
    assign(at(block, 0, w, w, w), at(step, lo, shape.n + lo, w, w))
    assign(at(block, 0, 2 * w, w, 2 * shape.k), at(step, lo, 2 * shape.n, w, 2 * shape.k))


@apart
def discretise(
    shape: Shape, stepper: Stepper, leads: np.ndarray, unit: int, h: float, step: np.ndarray
) -> int:
    """Write the step of length `h` to the diagonal blocks of `step`, which is n × 2(n + k).

    A negative `h` asks for the opening step, from the start to the first row of `unit`.
    """
    n, k = shape.n, shape.k
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        kind, length = stepper.blocks[b, KIND], h
        if h < 0:
            length = np.inf if kind == STATIONARY else leads[unit, b]
        now = local(shape, stepper.work, Step.now, w, 2 * (w + k))
        tape = b + shape.blocks * (h < 0)
        stepper.depth[tape] = -1
        if kind == WHITE:
            assign(now, view(stepper.series, b * stepper.stride, w, 2 * (w + k)))
            stepper.depth[tape] = 0
        elif length == 0:
            clear(now)
            for i in range(w):
                now[i, i] = 1.0
        else:
            status = advance(shape, stepper, b, tape, length, now)
            if status != OK:
                return status
        if shape.hold == IMPULSE:
            assign(at(now, 0, 2 * w, w, k), at(stepper.theta, lo, n, w, k))
        _reset(shape, stepper, b, now)
        if h < 0:
            _isolate(shape, stepper, b, now)
            for i in range(w if shape.d > 0 else 0):
                if stepper.roles[lo + i] == DIFFUSE:
                    now[i, i] = 1.0
        place(shape, lo, w, now, step)
    return OK


@apart
def discretise_reverse(shape: Shape, stepper: Stepper, opening: bool, gstep: np.ndarray) -> None:
    """Pass the gradient for the latest opening step, or the latest other, on to the series.

    Its Q part must be symmetric.
    """
    n, k = shape.n, shape.k
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        g = local(shape, stepper.work, Step.g, w, 2 * (w + k))
        gather(shape, lo, w, g, gstep)
        _reset(shape, stepper, b, g)
        if opening:
            _isolate(shape, stepper, b, g)
        if shape.hold == IMPULSE:
            add(at(stepper.gtheta, lo, n, w, k), 1.0, at(g, 0, 2 * w, w, k))
        tape = b + shape.blocks * opening
        if stepper.depth[tape] >= 0:
            retreat(shape, stepper, b, tape, g)

"""One set of coefficients as the Taylor series of a short step, and its reverse pass.

A step is the matrix ``[A | Q | Γ0 | Γ1]``, for x' = Ax + Γ0·level + Γ1·change + N(0, Q). In
discrete time the series is the single step.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import allocating, apart, inline, inner, only_if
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
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.scratch import STEP_ROWS, Step
from pmde._solvers.kalman.system import (
    IMPULSE,
    KIND,
    SIZE,
    STEP,
    WHITE,
    Coefficients,
    Layout,
    Shape,
    collect,
    extent,
    is_discrete,
    theta_columns,
    unpack,
)

LEVELS = 128  # the most compositions in one step
MOST_ORDER = 64  # the longest chain of states whose smallest entries the series reaches


class Survey(NamedTuple):
    """What decides the size of a table of steps."""

    changes: int  # how often the step differs from the one before
    longest: float
    usual: float  # a length that few steps exceed


class Stepper(NamedTuple):
    """One set of coefficients, their Taylor series, and tapes of compositions.

    Each block has a tape for its latest step. After those, each has one for its opening step.
    """

    blocks: np.ndarray
    roles: np.ndarray
    theta: np.ndarray
    gtheta: np.ndarray
    series: np.ndarray
    gseries: np.ndarray
    base: np.ndarray  # for each block, the step length that its series is scaled to
    used: np.ndarray  # for each block, the number of terms in its series
    fraction: np.ndarray  # for each tape, the share of `base` at which the series was summed
    depth: np.ndarray  # for each tape, the number of compositions
    tape: np.ndarray
    single: np.ndarray  # for each composition: it added one discrete step, rather than doubled
    work: np.ndarray
    stride: int  # rows of `series` for each block
    longest: float  # of all steps and leads
    steps: Survey  # of all units


@inner
def survey(layout: Layout, first: int, end: int) -> Survey:
    """Survey the steps into the positions of some whole units."""
    steps, changes = layout.steps, 0
    for i in range(first + 1, end):
        changes += steps[natural(i)] != steps[natural(i - 1)]
    longest, total, left, i = 0.0, 0.0, changes, first
    while left:
        i = natural(i + 1)
        left -= steps[i] != steps[natural(i - 1)]
        longest, total = steps[i] if steps[i] > longest else longest, total + steps[i]
    # Were the steps exponential, about four would be longer than this.
    usual = total / (i - first + 1) * np.log(1 + changes / 4)
    return Survey(changes, longest, min(usual, longest))


@allocating
def new_stepper(shape: Shape, system: Coefficients, layout: Layout) -> Stepper:
    """Allocate a `Stepper` for any unit of `layout`."""
    count, w, blocks = shape.blocks + 0, 0, system.blocks
    steps = survey(layout, np.int64(0), len(layout.steps))
    longest = steps.longest
    for b in range(count):
        w = max(w, blocks[b, SIZE])
        for unit in range(len(layout.leads)):
            longest = max(longest, layout.leads[unit, b])
    size, stride = 2 * w * (w + shape.k), terms(shape, w, 1.0)
    rows, columns = shape.n + shape.p, theta_columns(shape)
    return Stepper(
        blocks,
        system.roles,
        np.zeros((rows, columns)),
        np.zeros((rows, columns)),
        np.empty((count * stride, size)),
        np.zeros((count * stride, size)),
        np.empty(count),
        np.empty(count, np.int64),
        np.empty(2 * count),
        np.empty(2 * count, np.int64),
        np.empty((2 * count * LEVELS, size)),
        np.empty(2 * count * LEVELS, np.int64),
        np.empty((STEP_ROWS, max(size, shape.n**2 if shape.d > 0 else 0))),
        stride,
        longest if longest > 0 else 1.0,
        steps,
    )


@inline
def terms(shape: Shape, w: int, fraction: float) -> int:
    """How many terms reach rounding error, at a fraction of the base step; a multiple of four.

    The smallest entry of Q starts at power 2w − 1, and later terms fall like (4·fraction)ʲ/j!.
    """
    if shape.hold == STEP and not shape.mixed:
        return 1
    return 4 * ((min(w, MOST_ORDER) + 7) // 2 + (fraction > 1 / 16) + 3 * (fraction > 1 / 4))


@only_if(fixed=False, otherwise=0.0)
@inner
def _perron_root(shape: Shape, size: np.ndarray, M: np.ndarray) -> float:
    """The spectral radius of a non-negative matrix, rounded up by a tenth at most. M is work space.

    It is below s exactly if elimination on sI − `size` meets positive pivots only.
    """
    w, low, high = len(size), -1000.0, 1000.0
    for _ in range(14):
        middle, above = (low + high) / 2, True
        root = 2.0**middle
        assign(M, size)
        for j in range(w):
            above = M[j, j] < root
            if not above:
                break
            for i in range(j + 1, w):
                for column in range(j + 1, w if M[i, j] != 0 else 0):
                    if M[j, column] != 0:  # the other factor may have overflowed
                        M[i, column] += M[i, j] / (root - M[j, j]) * M[j, column]
        low, high = (low, middle) if above else (middle, high)
    return 2.0**high if low > -1000 else 0.0


@inline
def fastest_rate(shape: Shape, F: np.ndarray, w: int, work: np.ndarray) -> float:
    """A measure of the fastest rate among `w` states that ignores their units.

    It is max tr(|F|ʲ)^(1/j), or for many states, where that would take quartic time, the spectral
    radius of |F|.
    """
    size = local(shape, work, Step.size, w, w)
    power = local(shape, work, Step.power, w, w)
    previous = local(shape, work, Step.previous, w, w)
    for i in range(w):
        for j in range(w):
            size[i, j] = abs(F[i, j])
    if w > 16:
        return _perron_root(shape, size, power)
    assign(power, size)
    rate = 0.0
    for j in range(w):
        trace = 0.0
        for i in range(w):
            trace += power[i, i]
        rate = max(rate, trace if j == 0 else np.sqrt(trace) if j == 1 else trace ** (1 / (j + 1)))
        assign(previous, power)
        multiply(power, previous, size)
    return rate


@apart
def load_for(shape: Shape, system: Coefficients, stepper: Stepper, index: int, h: float) -> None:
    """Take up a set of coefficients, and compute each block's series for steps up to `h`.

    Term j has power j + 1. A negative `h` is the opening step, which may have any length.
    """
    unpack(system, index, stepper.theta)
    n, k, theta = shape.n, shape.k, stepper.theta
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        F, G = at(theta, lo, lo, w, w), at(theta, lo, n + k + 1, w, shape.g)
        base, count = 1.0, 1
        if (
            h != 0
            and not is_discrete(shape, stepper.blocks, b)
            and stepper.blocks[b, KIND] != WHITE
        ):
            rate = fastest_rate(shape, F, w, stepper.work)
            base = 2 / rate if rate > 0 else stepper.longest
            count = terms(shape, w, h / base if h > 0 else 1.0)
        stepper.base[b], stepper.used[b] = base, count
        term = local(shape, stepper.work, Step.term, w, 2 * (w + k))
        clear(term)
        add(at(term, 0, 0, w, w), base, F)
        add_product(at(term, 0, w, w, w), base, G, G.T)
        if shape.hold != IMPULSE:
            add(at(term, 0, 2 * w, w, k), base, at(theta, lo, n, w, k))
            add(at(term, 0, 2 * w + k, w, k), base / 2, at(theta, lo, n, w, k))
        following = local(shape, stepper.work, Step.following, w, 2 * (w + k))
        scaled = local(shape, stepper.work, Step.scaled, w, w)
        for j in range(count):
            if is_interrupted(shape, j):
                break
            assign(view(stepper.series, b * stepper.stride + j, w, 2 * (w + k)), term)
            assign(scaled, F)
            rescale(scaled, base / (j + 2))  # not the product, which the next term waits for
            multiply(following, scaled, term)
            assign(term, following)
            add(at(term, 0, w, w, w), 1.0, at(following, 0, w, w, w).T)
            rescale(at(term, 0, 2 * w + k, w, k), (j + 2) / (j + 3))


@inline
def load(shape: Shape, system: Coefficients, stepper: Stepper, index: int) -> None:
    """`load_for` any steps."""
    load_for(shape, system, stepper, index, np.inf)


@apart
def unload(
    shape: Shape, system: Coefficients, stepper: Stepper, index: int, gvalues: np.ndarray
) -> None:
    """The reverse of `load`: move the gradient in `gseries` and `gtheta` to `gvalues`."""
    n, k, theta, gtheta = shape.n, shape.k, stepper.theta, stepper.gtheta
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        base, columns = stepper.base[b], 2 * (w + k)
        g = local(shape, stepper.work, Step.g, w, columns)
        later = local(shape, stepper.work, Step.later, w, columns)
        gF = local(shape, stepper.work, Step.gF, w, w)
        clear(later)
        clear(gF)
        for j in range(stepper.used[b] - 1, -1, -1):
            if is_interrupted(shape, j):
                break
            row = b * stepper.stride + j
            add_product(gF, base / (j + 2), later, view(stepper.series, row, w, columns).T)
            assign(g, view(stepper.gseries, row, w, columns))
            clear(view(stepper.gseries, row, w, columns))
            add_product(g, base / (j + 2), at(theta, lo, lo, w, w).T, later)
            assign(later, g)
            add(at(later, 0, w, w, w), 1.0, at(g, 0, w, w, w).T)
            rescale(at(later, 0, 2 * w + k, w, k), (j + 1) / (j + 2))
        add(gF, base, at(later, 0, 0, w, w))
        add(at(gtheta, lo, lo, w, w), 1.0, gF)
        G = at(theta, lo, n + k + 1, w, shape.g)
        add_product(at(gtheta, lo, n + k + 1, w, shape.g), base, at(later, 0, w, w, w), G)
        if shape.hold != IMPULSE:
            add(at(gtheta, lo, n, w, k), base, at(later, 0, 2 * w, w, k))
            add(at(gtheta, lo, n, w, k), base, at(later, 0, 2 * w + k, w, k))
    collect(system, index, gtheta, gvalues)

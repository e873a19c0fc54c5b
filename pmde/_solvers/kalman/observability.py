"""Whether a unit's readings pin its diffuse states by more than rounding error.

A basis of the directions that no reading has yet seen is carried forward. A reading sees one if its
response is more than a sliver of what the states could give it between two readings. Nothing here
depends on the units of time, of the states or of the outputs.
"""

import numpy as np

from pmde._jit import apart, inner
from pmde._jit.small import assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.scratch import Step
from pmde._solvers.kalman.system import (
    DIFFUSE,
    PROPER,
    Coefficients,
    Shape,
    extent,
    is_discrete,
    unpack,
)
from pmde._solvers.kalman.taylor import fastest_rate

SLIVER = 1e-11  # a response below this share of its terms has at most five digits
DRIFT = 1e-14  # what rounding can add to that share in each time constant
VANISHED = 1e-13  # a difference below this share of its terms is zero


@inner
def _reached(
    shape: Shape,
    system: Coefficients,
    theta: np.ndarray,
    out: tuple[np.ndarray, np.ndarray],
    work: np.ndarray,
) -> None:
    """Write |F| among the states that flat directions reach, and each block's fastest rate."""
    F, rates = out
    for b in range(shape.blocks):
        lo, w = extent(shape, system.blocks, b)
        for i in range(lo, lo + w):
            for j in range(lo, lo + w):
                proper = system.roles[i] == PROPER or system.roles[j] == PROPER
                F[i, j] = 0.0 if proper else abs(theta[i, j])
        rates[0, b] = fastest_rate(shape, at(F, lo, lo, w, w), w, work)


@inner
def _rounding(
    shape: Shape,
    system: Coefficients,
    theta: np.ndarray,
    where: tuple[int, int],
    times: tuple[float, float],
    known: tuple[np.ndarray, np.ndarray],
    floor: np.ndarray,
    work: np.ndarray,
) -> None:
    """Write how much of each state rounding can leak into an output. `where` is a block and that.

    `times` are those since a direction was last seen and since the start. `known` is what
    `_reached` writes, and `floor` is a row.
    """
    (b, o), (since, elapsed), (F, rates) = where, times, known
    (lo, w), rate = extent(shape, system.blocks, b), rates[0, b]
    discrete = is_discrete(shape, system.blocks, b)
    span = min(since, 1.0) if discrete else since
    span = 1 / rate if span * rate > 1 else span
    share, count = min(SLIVER + DRIFT * elapsed * rate, 1e-3), 0
    term = local(shape, work, Step.term, 1, w)
    following = local(shape, work, Step.following, 1, w)
    for j in range(w):
        reached = system.roles[lo + j] != PROPER
        floor[0, lo + j] = term[0, j] = share * abs(theta[shape.n + o, lo + j]) * reached
        count += reached
    for power in range(1, count):  # the series of |C|·exp(|F|·span)
        multiply(following, term, at(F, lo, lo, w, w))
        for j in range(w):
            term[0, j] = following[0, j] * span / power
            floor[0, lo + j] += term[0, j]
    # In a rotation by a multiple of π, the sines are nothing but rounding.
    for i in range(lo, lo + w if discrete else lo):
        for j in range(lo, lo + w):
            sines, cosines = -theta[i, j] * theta[j, i], F[i, i] * F[j, j]
            if 0 < sines < SLIVER**2 * cosines:
                floor[0, j] += floor[0, i] * F[i, j] * np.sqrt(cosines / sines)


@inner
def _remove_seen(
    C: np.ndarray, floor: np.ndarray, unseen: np.ndarray, left: int, response: np.ndarray
) -> int:
    """Keep of the first `left` columns of `unseen` what the row C misses; returns their number."""
    n, best, pivot = len(unseen), 1.0, -1
    multiply(at(response, 0, 0, 1, left), C, unseen)
    for j in range(left):
        leak = 0.0
        for i in range(n):
            leak += floor[0, i] * abs(unseen[i, j])
        if abs(response[0, j]) > best * leak:
            best, pivot = abs(response[0, j]) / leak, j
    if pivot < 0:
        return left
    for i in range(n):
        seen = unseen[i, pivot] / response[0, pivot]
        for j in range(left):
            rest = unseen[i, j] - seen * response[0, j]
            unseen[i, j] = 0.0 if abs(rest) < VANISHED * abs(unseen[i, j]) else rest
        unseen[i, pivot] = unseen[i, left - 1]
    return left - 1


@apart
def pinned_from(
    shape: Shape,
    system: Coefficients,
    theta: np.ndarray,
    steps: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray, int],
    readings: tuple[np.ndarray, np.ndarray, float],
    work: np.ndarray,
) -> int:
    """The position among a unit's `steps` whose readings leave nothing unseen; or their end.

    `moves` is a store of matrices that begin with A, its row for each position, and their number
    of columns. `readings` is an array, its row for each position, and the value that, like NaN,
    marks a missing reading. `theta` holds the coefficients, and is overwritten if they vary.
    """
    n, d, (store, places, columns), (values, rows, absent) = shape.n, shape.d, moves, readings
    F, rates = local(shape, work, Step.F, n, n), local(shape, work, Step.rates, 1, shape.blocks)
    unseen = local(shape, work, Step.unseen, n, d)
    before = local(shape, work, Step.before, n, d)
    floor = local(shape, work, Step.floor, 1, n)
    response = local(shape, work, Step.response, 1, d)
    clear(unseen)
    clear(floor)
    left, since, elapsed = np.int64(0), 0.0, 0.0
    for j in range(n):
        if system.roles[j] == DIFFUSE:
            unseen[j, left] = 1.0
            left += 1
    for i in range(len(steps)):
        if is_interrupted(shape, i):
            break
        if shape.varying:
            unpack(system, rows[i], theta)
        if shape.varying or i == 0:
            _reached(shape, system, theta, (F, rates), work)
        if i:
            assign(before, unseen)
            A = at(view(store, places[i], n, columns), 0, 0, n, n)
            multiply(at(unseen, 0, 0, n, left), A, before)
        since, elapsed, count = since + steps[i], elapsed + steps[i], left
        for o in range(shape.p):
            if np.isnan(values[rows[i], o]) or values[rows[i], o] == absent:
                continue
            for b in range(shape.blocks):
                _rounding(shape, system, theta, (b, o), (since, elapsed), (F, rates), floor, work)
            left = _remove_seen(at(theta, n + o, 0, 1, n), floor, unseen, left, response)
            if left == 0:
                return i
        if left < count:
            since = 0.0
    return len(steps)

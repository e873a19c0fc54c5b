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
from pmde._solvers.kalman.system import FIRST, FLAT, STEP, Coefficients, Shape, unpack
from pmde._solvers.kalman.taylor import fastest_rate

SLIVER = 1e-11  # a response below this share of its terms has at most five digits
DRIFT = 1e-14  # what rounding can add to that share in each time constant
VANISHED = 1e-13  # a difference below this share of its terms is zero


@inner
def _rounding(
    shape: Shape,
    theta: np.ndarray,
    o: int,
    states: tuple[int, int],
    times: tuple[float, float],
    floor: np.ndarray,
    work: np.ndarray,
) -> None:
    """Write how much of each of a block's diffuse `states` rounding can leak into output `o`.

    `times` are those since a direction was last seen and since the start. `floor` is a row.
    """
    (lo, w), (since, elapsed) = states, times
    rate = fastest_rate(shape, theta, lo, w, work)
    span = min(since, 1.0) if shape.hold == STEP else since
    span = 1 / rate if span * rate > 1 else span
    share = min(SLIVER + DRIFT * elapsed * rate, 1e-3)
    term = local(shape, work, Step.term, 1, w)
    following = local(shape, work, Step.following, 1, w)
    for j in range(w):
        floor[0, lo + j] = term[0, j] = share * abs(theta[shape.n + o, lo + j])
    for power in range(1, w):  # the series of |C|·exp(|F|·span)
        clear(following)
        for i in range(w):
            for j in range(w):
                following[0, j] += term[0, i] * abs(theta[lo + i, lo + j]) * span / power
        for j in range(w):
            term[0, j] = following[0, j]
            floor[0, lo + j] += term[0, j]
    if shape.hold != STEP:
        return
    # In a rotation by a multiple of π, the sines are nothing but rounding.
    for i in range(lo, lo + w):
        for j in range(lo, lo + w):
            sines, cosines = -theta[i, j] * theta[j, i], abs(theta[i, i] * theta[j, j])
            if 0 < sines < SLIVER**2 * cosines:
                floor[0, j] += floor[0, i] * abs(theta[i, j]) * np.sqrt(cosines / sines)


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
def is_pinned(
    shape: Shape,
    system: Coefficients,
    theta: np.ndarray,
    steps: np.ndarray,
    moves: tuple[np.ndarray, np.ndarray, int],
    readings: tuple[np.ndarray, np.ndarray, float],
    work: np.ndarray,
) -> bool:
    """Decide for the unit with these `steps`.

    `moves` is a store of matrices that begin with A, its row for each position, and their number
    of columns. `readings` is an array, its row for each position, and the value that, like NaN,
    marks a missing reading. `theta` holds the coefficients, and is overwritten if they vary.
    """
    n, d, (store, places, columns), (values, rows, absent) = shape.n, shape.d, moves, readings
    blocks = system.blocks
    unseen = local(shape, work, Step.unseen, n, d)
    before = local(shape, work, Step.before, n, d)
    floor = local(shape, work, Step.floor, 1, n)
    response = local(shape, work, Step.response, 1, d)
    clear(unseen)
    clear(floor)
    left, since, elapsed = np.int64(0), 0.0, 0.0
    for b in range(len(blocks)):
        for j in range(blocks[b, FLAT]):
            unseen[blocks[b, FIRST] + j, left] = 1.0
            left += 1
    for i in range(len(steps)):
        if is_interrupted(shape, i):
            break
        if shape.varying:
            unpack(system, rows[i], theta)
        if i:
            assign(before, unseen)
            A = at(view(store, places[i], n, columns), 0, 0, n, n)
            multiply(at(unseen, 0, 0, n, left), A, before)
        since, elapsed, count = since + steps[i], elapsed + steps[i], left
        for o in range(shape.p):
            if np.isnan(values[rows[i], o]) or values[rows[i], o] == absent:
                continue
            for b in range(len(blocks)):
                states = blocks[b, FIRST], blocks[b, FLAT]
                _rounding(shape, theta, o, states, (since, elapsed), floor, work)
            left = _remove_seen(at(theta, n + o, 0, 1, n), floor, unseen, left, response)
            if left == 0:
                return True
        if left < count:
            since = 0.0
    return False

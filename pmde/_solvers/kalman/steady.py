"""Tight loops over a stretch whose covariances are in steady state, so that only the means move.

They serve fixed builds for the commonest long record: one output with one sigma, no inputs and no
flat directions. Each takes its step and its reading as one matrix, since their speed is set by the
length of the chain of operations from one row to the next.
"""

import numpy as np

from pmde._jit import inline, only_if
from pmde._jit.small import add, add_product, assign, clear, local, multiply, natural, rescale, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.record import Record
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.system import Layout, Shape, extent


@only_if(fixed=True, otherwise=False)
@inline
def is_plain(shape: Shape, sigma: np.ndarray) -> bool:
    """Whether these loops apply."""
    return shape.p == 1 and shape.k == 0 and shape.d == 0 and len(sigma) == 1


@inline
def _recur(x: np.ndarray, A: np.ndarray, before: np.ndarray, b: np.ndarray, scale: float) -> None:
    """``x = scale * b + A @ before``, in the order that keeps the chain from `before` shortest."""
    assign(x, b)
    rescale(x, scale)
    for j in range(len(x)):
        add(x, before[j, 0], at(A, 0, j, len(x), 1))


@only_if(fixed=True, otherwise=(0, 0.0))
@inline
def steady_filter(
    shape: Shape,
    layout: Layout,
    y: np.ndarray,
    record: Record,
    span: tuple[int, int, int],
    known: tuple[np.ndarray, ...],
    mean: np.ndarray,
) -> tuple[int, float]:
    """Filter the rows that repeat the latest one's step and have a reading.

    `span` is that row's position and entry, and the unit's end. Returns their number, and their
    residuals' sum of squares.
    """
    n, (i, entry, end), (step, outputs, gain) = shape.n, span, known
    before = local(shape, record.work, Filter.last_mean, n, 1)
    CA = local(shape, record.work, Filter.CA, 1, n)
    multiply(CA, at(outputs, 0, 0, 1, n), at(step, 0, 0, n, n))
    K = at(gain, 0, 0, 1, n).T
    both = local(shape, record.work, Filter.closed_loop, n, n)
    assign(both, step)
    add_product(both, -1.0, K, CA)
    # `pending`, the latest mean's part in the next, is made from the mean before: two chains.
    twice = local(shape, record.work, Filter.twice, n, n + 1)
    pending = local(shape, record.work, Filter.pending, n, 1)
    multiply(at(twice, 0, 0, n, n), both, both)
    multiply(at(twice, 0, n, n, 1), both, K)
    multiply(pending, both, mean)
    h, slot, count, squares = layout.steps[i], record.slots[entry], 0, 0.0
    for later in range(i + 1, end):
        v = y[natural(layout.order[natural(later)]), 0] - outputs[0, n]
        if layout.steps[later] != h or np.isnan(v):
            break
        assign(before, mean)
        assign(mean, pending)
        add(mean, v, K)
        _recur(pending, twice, before, at(twice, 0, n, n, 1), v)
        for j in range(n):
            v -= CA[0, j] * before[j, 0]
        count, squares = count + 1, squares + v * v
        now = natural(entry + count)
        view(record.residuals, 0, 1, now + 1)[0, now], record.slots[now] = v, slot
        assign(at(view(record.means, 0, now + 1, n), now, 0, 1, n), mean.T)
    return count, squares


@only_if(fixed=True, otherwise=(0, 0.0))
@inline
def steady_adjoint(
    shape: Shape,
    blocks: np.ndarray,
    layout: Layout,
    record: Record,
    span: tuple[int, int],
    known: tuple[np.ndarray, ...],
    moving: tuple[np.ndarray, ...],
    gy: np.ndarray,
) -> tuple[int, float]:
    """The adjoint's work on r, for the rows that share their slot with the row before.

    `span` is the first such row's position and entry. N's part of the gradient is the same at each,
    and is left to the caller. Returns their number and Σu².
    """
    n, (i, entry), (step, outputs), (r, smoothed, gstep, goutputs) = shape.n, span, known, moving
    slot, count, squares = record.slots[entry], 0, 0.0
    gain = local(shape, record.work, Filter.gain, 1, n + 1)
    ahead = local(shape, record.work, Filter.last_r, n, 1)
    P = local(shape, record.work, Filter.P, n, n)
    assign(gain, view(record.gains, slot, 1, n + 1))
    assign(P, view(record.covariances, slot, n, n))
    both = local(shape, record.work, Filter.closed_loop, n, n)
    CA = local(shape, record.work, Filter.CA, 1, n)
    multiply(CA, at(outputs, 0, 0, 1, n), step)
    assign(both, step)
    add_product(both, -1.0, at(gain, 0, 0, 1, n).T, CA)
    # The smoothed mean is the filter's plus P·r. The sums are kept apart, and take P at the end.
    by_mean = local(shape, record.work, Filter.by_mean, n + 1, n)  # for A, and then for C
    by_r = local(shape, record.work, Filter.by_r, n + 1, n)
    clear(by_mean)
    clear(by_r)
    means, residuals = view(record.means, 0, entry + 1, n), view(record.residuals, 0, 1, entry + 1)
    while record.slots[natural(entry - count - 1)] == slot:
        u = gain[0, n] * residuals[0, natural(entry - count)]
        assign(ahead, r)
        _recur(r, both.T, ahead, CA.T, u)
        for j in range(n):
            u -= gain[0, j] * ahead[j, 0]
        add(at(by_mean, n, 0, 1, n), u, at(means, entry - count, 0, 1, n))
        add(at(by_r, n, 0, 1, n), u, ahead.T)
        add(ahead, u, at(outputs, 0, 0, 1, n).T)
        goutputs[0, n] += u
        view(gy, 0, 1, len(gy))[0, natural(layout.order[natural(i - count)])] = -u
        count, squares = count + 1, squares + u * u
        for j in range(n):
            add(at(by_mean, j, 0, 1, n), ahead[j, 0], at(means, entry - count, 0, 1, n))
            add(at(by_r, j, 0, 1, n), ahead[j, 0], ahead.T)
    assign(smoothed, at(means, entry - count, 0, 1, n).T)
    add_product(smoothed, 1.0, P, r)
    add_product(at(by_mean, n, 0, 1, n), 1.0, at(by_r, n, 0, 1, n), P)
    add(at(goutputs, 0, 0, 1, n), 1.0, at(by_mean, n, 0, 1, n))
    multiply(both, step, P)
    add_product(at(by_mean, 0, 0, n, n), 1.0, at(by_r, 0, 0, n, n), both)
    for b in range(shape.blocks):
        lo, w = extent(shape, blocks, b)
        add(at(gstep, lo, lo, w, w), 1.0, at(by_mean, lo, lo, w, w))
        add(at(gstep, lo, n + lo, w, w), 0.5, at(by_r, lo, lo, w, w))
    return count, squares

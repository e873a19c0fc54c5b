"""Many uneven steps from a table, with no doubling and no branch on their length.

An *anchor* is a step whose length is a multiple of 1/PITCH of a block's base step. Any other step
is a short one followed by an anchor, and that composition is linear in the short one::

    [A | Q | Γ] = [Aⱼ·a | Qⱼ + Aⱼ·q·Aⱼᵀ | Γⱼ + Aⱼ·γ]

So each anchor turns the short step's series into one of its own. The table holds a row for each
block and anchor: the anchor and then those terms, packed.
"""

from typing import NamedTuple

import numpy as np

from pmde._solvers.chain.steps import Stepper, advance, discretise, discretise_reverse, retreat
from pmde._solvers.chain.system import KIND, OK, STEP, WHITE, ZERO, Shape, extent
from pmde._solvers.jit import allocating, inline, inner
from pmde._solvers.small import (
    add,
    add_product,
    assign,
    clear,
    local,
    multiply,
    spread_series,
    sum_series,
    view,
)
from pmde._solvers.small import window as at

PITCH = 16.0
MOST = 1024  # anchors for a block
REPAID = 16  # the uneven steps that repay one anchor


class Anchors(NamedTuple):
    """The table for one set of coefficients, and its gradient."""

    table: np.ndarray
    gtable: np.ndarray
    density: np.ndarray  # for each block, anchors in a unit of time; last, the table's reach
    counts: np.ndarray  # for each block, the anchors in use
    room: int  # the anchors that each block may have


@inline
def _terms(w: int) -> int:
    """Q's smallest entry starts at power 2w − 1, and nine more reach rounding error."""
    return 4 * ((w + 5) // 2)


@allocating
def new_anchors(shape: Shape, stepper: Stepper, sets: int) -> Anchors:
    """Allocate as many anchors as repay their cost, for each of `sets` sets of coefficients."""
    room, w = min(MOST, stepper.changes // (REPAID * sets)), 0
    if shape.hold == STEP or (shape.k > 0 and shape.hold != ZERO):
        room = 0
    for b in range(len(stepper.blocks)):
        w = max(w, extent(shape, stepper.blocks, b)[1])
        room *= stepper.blocks[b, KIND] != WHITE
    count = len(stepper.blocks)
    size = count * room, (1 + _terms(w)) * 2 * w * (w + shape.k)
    counts = np.zeros(count, np.int64)
    return Anchors(np.empty(size), np.empty(size), np.zeros(count + 1), counts, room)


@inner
def tabulate(shape: Shape, stepper: Stepper, anchors: Anchors) -> None:
    """Fill the table from the series that `expand` has left."""
    reach, k, work = np.inf, shape.k, stepper.work
    for b in range(shape.blocks):
        w, density = extent(shape, stepper.blocks, b)[1], PITCH / stepper.base[b]
        columns, needed = 2 * (w + k), stepper.longest * density + 2
        count = int(needed) if needed < anchors.room else anchors.room
        now, term = local(shape, work, 0, w, columns), local(shape, work, 1, w, columns)
        moved = local(shape, work, 2, w, w)
        for j in range(count):
            if advance(shape, stepper, b, j / density, now, np.int64(0)) != OK:
                count = j
                break
            rows, scale, A = (
                view(anchors.table, b * anchors.room + j, 1 + _terms(w), 2 * w * (w + k)),
                1.0,
                at(now, 0, 0, w, w),
            )
            assign(view(rows, 0, w, columns), now)
            for m in range(_terms(w)):
                scale /= PITCH
                clear(term)
                add_product(
                    term, scale, A, view(stepper.series, b * stepper.stride + m, w, columns)
                )
                assign(moved, at(term, 0, w, w, w))
                multiply(at(term, 0, w, w, w), moved, A.T)
                assign(view(rows, 1 + m, w, columns), term)
            clear(view(anchors.gtable, b * anchors.room + j, 1 + _terms(w), 2 * w * (w + k)))
        anchors.density[b], anchors.counts[b] = density, count
        reach = min(reach, (count - 0.5) / density) if count else 0.0
    anchors.density[shape.blocks] = reach


@inner
def tabulate_reverse(shape: Shape, stepper: Stepper, anchors: Anchors) -> None:
    """Move the gradient in `anchors.gtable` to `stepper.gseries`."""
    k, work = shape.k, stepper.work
    for b in range(shape.blocks):
        w = extent(shape, stepper.blocks, b)[1]
        columns = 2 * (w + k)
        g, gmoved = local(shape, work, 0, w, columns), local(shape, work, 1, w, columns)
        for j in range(anchors.counts[b]):
            advance(shape, stepper, b, j / anchors.density[b], g, np.int64(0))
            rows, scale = (
                view(anchors.gtable, b * anchors.room + j, 1 + _terms(w), 2 * w * (w + k)),
                1.0,
            )
            A = at(view(anchors.table, b * anchors.room + j, w, columns), 0, 0, w, w)
            assign(g, view(rows, 0, w, columns))
            for m in range(_terms(w)):
                scale /= PITCH
                gterm = view(rows, 1 + m, w, columns)
                term = view(stepper.series, b * stepper.stride + m, w, columns)
                assign(gmoved, gterm)
                multiply(at(gmoved, 0, w, w, w), at(gterm, 0, w, w, w), A)
                add_product(at(g, 0, 0, w, w), scale, gmoved, term.T)
                add_product(at(g, 0, 0, w, w), scale, at(gmoved, 0, w, w, w), at(term, 0, w, w, w))
                add_product(
                    view(stepper.gseries, b * stepper.stride + m, w, columns), scale, A.T, gmoved
                )
            retreat(shape, stepper, b, g)


@inline
def look_up(
    shape: Shape,
    stepper: Stepper,
    anchors: Anchors,
    leads: np.ndarray,
    unit: int,
    h: float,
    step: np.ndarray,
    work: np.ndarray,
) -> int:
    """`discretise`, from the table if `h` is within its reach. It uses row 20 of `work`."""
    n, k = shape.n, shape.k
    if not 0 <= h < anchors.density[shape.blocks]:
        # Through a copy, so that `step` can live in registers.
        far = local(shape, work, 20, n, 2 * (n + k))
        clear(far)
        status = discretise(shape, stepper, leads, unit, h, far)
        assign(step, far)
        return status
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        x, now = h * anchors.density[b], local(shape, stepper.work, 0, w, 2 * (w + k))
        rows = view(anchors.table, b * anchors.room + int(x), 1 + _terms(w), 2 * w * (w + k))
        sum_series(now, rows, 1, _terms(w), x - np.floor(x))
        add(now, 1.0, view(rows, 0, w, 2 * (w + k)))
        assign(at(step, lo, lo, w, w), at(now, 0, 0, w, w))
        assign(at(step, lo, n + lo, w, w), at(now, 0, w, w, w))
        assign(at(step, lo, 2 * n, w, 2 * k), at(now, 0, 2 * w, w, 2 * k))
    return OK


@inline
def look_up_reverse(
    shape: Shape, stepper: Stepper, anchors: Anchors, h: float, gstep: np.ndarray, work: np.ndarray
) -> None:
    """The reverse of the latest `look_up`. The Q part of `gstep` must be symmetric."""
    n, k = shape.n, shape.k
    if not 0 <= h < anchors.density[shape.blocks]:
        far = local(shape, work, 20, n, 2 * (n + k))
        assign(far, gstep)
        discretise_reverse(shape, stepper, h < 0, far)
        return
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        x, g = h * anchors.density[b], local(shape, stepper.work, 0, w, 2 * (w + k))
        rows = view(anchors.gtable, b * anchors.room + int(x), 1 + _terms(w), 2 * w * (w + k))
        assign(at(g, 0, 0, w, w), at(gstep, lo, lo, w, w))
        assign(at(g, 0, w, w, w), at(gstep, lo, n + lo, w, w))
        assign(at(g, 0, 2 * w, w, 2 * k), at(gstep, lo, 2 * n, w, 2 * k))
        add(view(rows, 0, w, 2 * (w + k)), 1.0, g)
        spread_series(g, rows, 1, _terms(w), x - np.floor(x))

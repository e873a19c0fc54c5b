"""Many uneven steps from a table, with no doubling and no branch on their length.

The table's *knots* are the steps whose lengths are multiples of a share of a block's base step. Any
other step is a short one followed by a knot, and that composition is linear in the short one::

    [A | Q | Γ] = [Aⱼ·a | Qⱼ + Aⱼ·q·Aⱼᵀ | Γⱼ + Aⱼ·γ]

So each knot turns the short step's series into one of its own. The table holds a row for each block
and knot: the knot and then those terms, packed. Only fixed builds fill it, for constant
coefficients.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import allocating, apart, inline, only_if
from pmde._jit.series import spread_series, sum_series
from pmde._jit.small import (
    add,
    add_product,
    assign,
    clear,
    local,
    multiply,
    view,
)
from pmde._jit.small import window as at
from pmde._solvers.kalman.scratch import Filter, Step
from pmde._solvers.kalman.steps import (
    advance,
    discretise,
    discretise_reverse,
    gather,
    place,
    retreat,
)
from pmde._solvers.kalman.system import KIND, OK, STEP, WHITE, ZERO, Shape, extent
from pmde._solvers.kalman.taylor import Stepper, Survey

# The knots in a base step. A coarse table is cheaper to fill, and a fine one to read.
FINE, COARSE = 16.0, 2.0
MOST = 1024  # knots for a block
REPAID = 16  # the uneven steps that repay a fine knot; a coarse one takes half as many


class StepTable(NamedTuple):
    """The table for one set of coefficients, and its gradient."""

    terms: np.ndarray
    gterms: np.ndarray
    density: np.ndarray  # for each block, knots in a unit of time; last, the table's reach
    counts: np.ndarray  # for each block, the knots in use; last, 1 if they are coarse
    room: int  # the knots that each block may have


@inline
def _terms(w: int, coarse: int) -> int:
    """Q's smallest entry starts at power 2w − 1; 9 or 21 more reach rounding error."""
    return 4 * ((w + 5) // 2 + 3 * coarse)


@allocating
def _aligned(size: tuple[int, int]) -> np.ndarray:
    """An empty matrix that starts on a cache line, as the widest vector loads want."""
    entries = size[0] * size[1]
    spare = np.empty(entries + 8)
    skip = -np.int64(spare.ctypes.data) % 64 // 8
    return spare[skip : skip + entries].reshape(size)


@allocating
def new_table(shape: Shape, stepper: Stepper, rows: int) -> StepTable:
    """Allocate the table for sets of coefficients that each serve up to `rows` rows."""
    room, w = min(MOST, 2 * min(rows, stepper.steps.changes) // REPAID), 0
    if shape.varying or shape.mixed or shape.hold == STEP or (shape.k > 0 and shape.hold != ZERO):
        room = 0
    for b in range(len(stepper.blocks)):
        w = max(w, extent(shape, stepper.blocks, b)[1])
        room *= stepper.blocks[b, KIND] != WHITE
    count = len(stepper.blocks)
    size = count * room, (1 + _terms(w, np.int64(1))) * 2 * w * (w + shape.k)
    counts = np.zeros(count + 1, np.int64)
    return StepTable(_aligned(size), _aligned(size), np.zeros(count + 1), counts, room)


@only_if(fixed=True)
@apart
def tabulate(shape: Shape, stepper: Stepper, table: StepTable, steps: Survey) -> None:
    """Fill the table from the series that `load` has left."""
    reach, k, work, coarse = np.inf, shape.k, stepper.work, 0
    for b in range(shape.blocks):
        coarse |= steps.longest * FINE * REPAID > steps.changes * stepper.base[b]
    pitch, span = (COARSE, steps.usual) if coarse else (FINE, steps.longest)
    room = min(table.room, 2 * steps.changes // REPAID)
    for b in range(shape.blocks):
        w, density = extent(shape, stepper.blocks, b)[1], pitch / stepper.base[b]
        columns, size, terms = 2 * (w + k), 2 * w * (w + k), _terms(w, coarse)
        count = int(span * density + 1.001) if span * density + 1.001 < room else room
        now = local(shape, work, Step.now, w, columns)
        term = local(shape, work, Step.term, w, columns)
        moved = local(shape, work, Step.turned, w, w)
        series = at(stepper.series, b * stepper.stride, 0, terms, size)
        for j in range(count):
            if advance(shape, stepper, b, b, j / density, now) != OK:
                count = j
                break
            rows = view(table.terms, b * table.room + j, 1 + terms, size)
            A = at(now, 0, 0, w, w)
            assign(view(rows, 0, w, columns), now)
            if j == 0:
                assign(at(rows, 1, 0, terms, size), series)
            for m in range(terms if j else 0):
                multiply(term, A, view(series, m, w, columns))
                assign(moved, at(term, 0, w, w, w))
                multiply(at(term, 0, w, w, w), moved, A.T)
                assign(view(rows, 1 + m, w, columns), term)
            clear(view(table.gterms, b * table.room + j, 1 + terms, size))
        table.density[b], table.counts[b] = density, count
        reach = min(reach, (count - 0.0005) / density) if count else 0.0
    table.density[shape.blocks], table.counts[shape.blocks] = reach, coarse


@only_if(fixed=True)
@apart
def tabulate_reverse(shape: Shape, stepper: Stepper, table: StepTable) -> None:
    """Move the gradient in `table.gterms` to `stepper.gseries`."""
    k, work, coarse = shape.k, stepper.work, table.counts[shape.blocks]
    for b in range(shape.blocks):
        w, first = extent(shape, stepper.blocks, b)[1], b * stepper.stride
        columns, size, terms = 2 * (w + k), 2 * w * (w + k), _terms(w, coarse)
        g = local(shape, work, Step.g, w, columns)
        gmoved = local(shape, work, Step.gturned, w, columns)
        gterm = local(shape, work, Step.gterm, w, columns)
        A = local(shape, work, Step.A, w, w)
        for j in range(table.counts[b]):
            rows = view(table.gterms, b * table.room + j, 1 + terms, size)
            if j == 0:  # the identity, whatever the coefficients
                add(at(stepper.gseries, first, 0, terms, size), 1.0, at(rows, 1, 0, terms, size))
                continue
            advance(shape, stepper, b, b, j / table.density[b], g)
            assign(A, g)
            assign(g, view(rows, 0, w, columns))
            for m in range(terms):
                term = view(stepper.series, first + m, w, columns)
                assign(gmoved, view(rows, 1 + m, w, columns))
                multiply(at(gmoved, 0, w, w, w), at(view(rows, 1 + m, w, columns), 0, w, w, w), A)
                add_product(at(g, 0, 0, w, w), 1.0, at(gmoved, 0, 0, w, w), at(term, 0, 0, w, w).T)
                add_product(at(g, 0, 0, w, w), 2.0, at(gmoved, 0, w, w, w), at(term, 0, w, w, w))
                add_product(
                    at(g, 0, 0, w, w),
                    1.0,
                    at(gmoved, 0, 2 * w, w, 2 * k),
                    at(term, 0, 2 * w, w, 2 * k).T,
                )
                assign(gterm, view(stepper.gseries, first + m, w, columns))
                add_product(gterm, 1.0, A.T, gmoved)
                assign(view(stepper.gseries, first + m, w, columns), gterm)
            retreat(shape, stepper, b, b, g)


@only_if(fixed=True)
@inline
def _read(shape: Shape, stepper: Stepper, table: StepTable, h: float, step: np.ndarray) -> None:
    k, coarse = shape.k, table.counts[shape.blocks]
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        x = h * table.density[b]
        now = local(shape, stepper.work, Step.now, w, 2 * (w + k))
        terms, rest = _terms(w, coarse), (x - np.floor(x)) * (1 / COARSE if coarse else 1 / FINE)
        rows = view(table.terms, b * table.room + int(x), 1 + terms, 2 * w * (w + k))
        sum_series(now, rows, 1, terms, rest)
        add(now, 1.0, view(rows, 0, w, 2 * (w + k)))
        place(shape, lo, w, now, step)


@only_if(fixed=True)
@inline
def _read_reverse(
    shape: Shape, stepper: Stepper, table: StepTable, h: float, gstep: np.ndarray
) -> None:
    k, coarse = shape.k, table.counts[shape.blocks]
    for b in range(shape.blocks):
        lo, w = extent(shape, stepper.blocks, b)
        x = h * table.density[b]
        g = local(shape, stepper.work, Step.g, w, 2 * (w + k))
        terms, rest = _terms(w, coarse), (x - np.floor(x)) * (1 / COARSE if coarse else 1 / FINE)
        rows = view(table.gterms, b * table.room + int(x), 1 + terms, 2 * w * (w + k))
        gather(shape, lo, w, g, gstep)
        add(view(rows, 0, w, 2 * (w + k)), 1.0, g)
        spread_series(g, rows, 1, terms, rest)


@inline
def look_up(
    shape: Shape,
    stepper: Stepper,
    table: StepTable,
    leads: np.ndarray,
    unit: int,
    h: float,
    step: np.ndarray,
    work: np.ndarray,
) -> int:
    """`discretise`, from the table if `h` is within its reach."""
    if 0 <= h < table.density[shape.blocks]:
        _read(shape, stepper, table, h, step)
        return OK
    # Through a copy, so that `step` can live in registers.
    far = local(shape, work, Filter.far, shape.n, 2 * (shape.n + shape.k))
    clear(far)
    status = discretise(shape, stepper, leads, unit, h, far)
    assign(step, far)
    return status


@inline
def look_up_reverse(
    shape: Shape,
    stepper: Stepper,
    table: StepTable,
    leads: np.ndarray,
    unit: int,
    h: float,
    gstep: np.ndarray,
    work: np.ndarray,
) -> None:
    """The reverse of `look_up`. The Q part of `gstep` must be symmetric."""
    if 0 <= h < table.density[shape.blocks]:
        _read_reverse(shape, stepper, table, h, gstep)
    else:
        far = local(shape, work, Filter.far, shape.n, 2 * (shape.n + shape.k))
        if not h < 0:  # for its tape; the opening step still has its own
            discretise(shape, stepper, leads, unit, h, far)
        assign(far, gstep)
        discretise_reverse(shape, stepper, h < 0, far)

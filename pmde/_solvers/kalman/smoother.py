"""The posterior of the states: moments and joint draws, walking back along the filter's links."""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, inner, returned
from pmde._jit.small import add_product, assign, clear, local, multiply, rescale, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.evidence import absorb, evidence, first_pinned, solve_flat
from pmde._solvers.kalman.interrupts import is_interrupted, was_interrupted
from pmde._solvers.kalman.record import Record, new_record
from pmde._solvers.kalman.root_filter import link_columns, root_filter
from pmde._solvers.kalman.roots import triangulate
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.system import (
    INTERRUPTED,
    OK,
    Coefficients,
    Data,
    Layout,
    Shape,
    check_sizes,
    check_stored,
    set_of,
)
from pmde._solvers.kalman.taylor import load, new_stepper


class Smoothed(NamedTuple):
    """The results of `smooth`. One that is not wanted is empty."""

    report: Annotated[Ints, "3"]  # a status, and for a failure its unit and its flat index in y
    gap: Annotated[Floats, "1"]  # the size of a contradiction
    densities: Annotated[Floats, "units"]  # each unit's log density
    ahead: Annotated[Floats, "rows | 0, 2 * p"]  # by position: one-step residuals, and precisions
    moments: Annotated[Floats, "rows | 0, n * (1 + d + n)"]  # a mean and a factor, for each state
    paths: Annotated[Floats, "draws, steps, n"]  # NaN after a failure


@inner
def _moments(
    shape: Shape, rows: np.ndarray, record: Record, links: np.ndarray, out: np.ndarray
) -> None:
    """Write each state's mean, and beside it a factor of its covariance."""
    n, c, work = shape.n, shape.d + 1, record.work
    z = local(shape, work, Filter.z, n, c + n)
    moved = local(shape, work, Filter.moved, n, c + 2 * n)
    spread = local(shape, work, Filter.spread, n, 2 * n)
    clear(z)
    for j in range(n):
        z[j, c + j] = 1.0
    for entry in range(len(rows), 0, -1):
        if is_interrupted(shape, rows[entry - 1]):
            return
        state = view(out, rows[entry - 1], n, c + n)
        back = view(links, entry, n, link_columns(shape))
        multiply(state, view(record.covariances, entry, n, n), z)
        for j in range(n):
            for column in range(c):
                state[j, column] += record.means[entry, j * c + column]
        multiply(at(moved, 0, 0, n, c + n), at(back, 0, 0, n, n), z)
        add_product(at(moved, 0, 0, n, c), 1.0, at(back, 0, 2 * n, n, c), record.flat)
        assign(at(spread, 0, 0, n, n), at(moved, 0, c, n, n))
        assign(at(spread, 0, n, n, n), at(back, 0, n, n, n))
        triangulate(spread, np.int64(0), n)
        assign(at(z, 0, 0, n, c), moved)
        assign(at(z, 0, c, n, n), spread)


@inner
def _path(
    shape: Shape,
    rows: np.ndarray,
    record: Record,
    links: np.ndarray,
    normals: np.ndarray,
    flat: np.ndarray,
    out: np.ndarray,
) -> None:
    """Turn n standard normals for each row, and d more in `flat`, into one joint draw."""
    n, c, work = shape.n, shape.d + 1, record.work
    weights = local(shape, work, Filter.weights, c, 1)
    z = local(shape, work, Filter.z, n, 1)
    sources = local(shape, work, Filter.sources, 2 * n + c, 1)  # z, the remainder e, and (1, β)
    weights[0, 0] = 1.0
    for j in range(shape.d):
        weights[1 + j, 0] = flat[j]
    multiply(at(sources, 2 * n, 0, c, 1), record.flat, weights)
    assign(z, view(normals, rows[-1], n, 1))
    for entry in range(len(rows), 0, -1):
        state = view(out, rows[entry - 1], n, 1)
        multiply(state, view(record.means, entry, n, c), weights)
        add_product(state, 1.0, view(record.covariances, entry, n, n), z)
        if entry > 1:
            assign(at(sources, 0, 0, n, 1), z)
            assign(at(sources, n, 0, n, 1), view(normals, rows[entry - 2], n, 1))
            back = view(links, entry, n, link_columns(shape))
            multiply(z, at(back, 0, 0, n, 2 * n + c), sources)


@inner
def _filtered(
    shape: Shape, rows: np.ndarray, pinned: int, record: Record, whole: np.ndarray, out: np.ndarray
) -> None:
    """`_moments` given the rows up to each; NaN before the position `pinned`."""
    n, p, c, work = shape.n, shape.p, shape.d + 1, record.work
    U, T = local(shape, work, Filter.U, c, c), view(record.flat, 0, c, c)
    total, v = local(shape, work, Filter.total, 1, c), local(shape, work, Filter.v, 1, c)
    clear(U)
    clear(total)
    for entry in range(1, len(rows) + 1):
        if is_interrupted(shape, entry):
            return
        state, gains = view(out, rows[entry - 1], n, c + n), view(record.gains, entry, p, n + 1)
        for o in range(p):
            assign(v, at(view(record.residuals, entry, p, c), o, 0, 1, c))
            absorb(shape, v, gains[o, n], U, total)
        if entry > pinned and solve_flat(shape, U, total, T):
            multiply(at(state, 0, 0, n, c), view(whole, entry, n, c), T)
            assign(at(state, 0, c, n, n), view(record.covariances, entry, n, n))
        else:
            clear(state)
            rescale(state, np.nan)


@Compiled
def smooth(
    shape: Shape,
    system: Coefficients,
    layout: Layout,
    data: Data,
    wanted: Annotated[Ints, "3"],
    normals: Annotated[Floats, "draws, steps = rows | 0, n"],
    flat_normals: Annotated[Floats, "draws, units | 0, d"],
) -> Smoothed:
    """Condition on the readings, in square-root form.

    `wanted` flags `ahead`, `moments`, and that the moments are the filter's, with nothing else.
    """
    n, c, rows, bounds = shape.n, shape.d + 1, len(layout.order), layout.bounds
    check_sizes(shape, system, layout, len(data.y), len(data.sigma))
    check_stored(shape, rows * wanted[1])
    stepper, record = new_stepper(shape, system, layout), new_record(shape, layout)
    backward = wanted[1] > wanted[2] or len(normals) > 0
    whole = np.empty((len(record.slots) * wanted[2], n * c))
    links = np.empty((len(record.slots) if backward else 0, n * link_columns(shape)))
    report, gap, densities = np.zeros(3, np.int64), np.zeros(1), np.zeros(len(bounds) - 1)
    ahead = np.empty((rows * wanted[0], 2 * shape.p))
    moments, paths = np.empty((rows * wanted[1], n * (c + n))), np.empty(normals.shape)
    for unit in range(len(bounds) - 1):
        own = layout.order[bounds[unit] : bounds[unit + 1]]
        if len(own) == 0:
            continue
        if bounds[unit] == 0 or len(system.values) > 1:
            load(shape, system, stepper, set_of(shape, system, layout, unit))
        status, index, gap[0] = root_filter(
            shape, system, stepper, layout, unit, data, record, links, whole
        )
        if status == OK and wanted[2]:
            pinned = first_pinned(shape, system, stepper, layout, unit, data.y, record)
            _filtered(shape, own, pinned, record, whole, moments)
            continue
        if status == OK:
            status, densities[unit] = evidence(
                shape, system, stepper, layout, unit, data.y, record, ahead[bounds[unit] :]
            )
        if status != OK:
            report[0], report[1], report[2] = status, unit, index
            break
        if wanted[1]:
            _moments(shape, own, record, links, moments)
        for draw in range(len(normals)):
            _path(shape, own, record, links, normals[draw], flat_normals[draw, unit], paths[draw])
    if was_interrupted(shape, rows):
        report[0] = INTERRUPTED
    if report[0] != OK:
        paths = np.full(normals.shape, np.nan)
    return returned(Smoothed(report, gap, densities, ahead, moments, paths))

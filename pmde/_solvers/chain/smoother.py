"""The posterior of the states: moments and joint draws, walking back along the filter's trail."""

import numpy as np

from pmde._jit import inner, kernel
from pmde._jit.small import add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.chain.evidence import evidence
from pmde._solvers.chain.factor import triangulate
from pmde._solvers.chain.interrupts import is_interrupted, was_interrupted
from pmde._solvers.chain.record import Record, new_record
from pmde._solvers.chain.root_filter import root_filter, trail_columns
from pmde._solvers.chain.system import (
    ARGUMENTS,
    INTERRUPTED,
    OK,
    Layout,
    Shape,
    check_sizes,
    check_stored,
    unpack,
)
from pmde._solvers.chain.taylor import expand, new_stepper


@inner
def _moments(
    shape: Shape, rows: np.ndarray, record: Record, trail: np.ndarray, out: np.ndarray
) -> None:
    """Write each state's mean, and beside it a factor of its covariance."""
    n, c, work = shape.n, shape.d + 1, record.work
    z, moved = local(shape, work, 0, n, c + n), local(shape, work, 1, n, c + 2 * n)
    spread = local(shape, work, 2, n, 2 * n)
    clear(z)
    for j in range(n):
        z[j, c + j] = 1.0
    for entry in range(len(rows), 0, -1):
        if is_interrupted(shape, rows[entry - 1]):
            return
        state = view(out, rows[entry - 1], n, c + n)
        back = view(trail, entry, n, trail_columns(shape))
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
    trail: np.ndarray,
    normals: np.ndarray,
    flat: np.ndarray,
    out: np.ndarray,
) -> None:
    """Turn n standard normals for each row, and d more in `flat`, into one joint draw."""
    n, c, work = shape.n, shape.d + 1, record.work
    weights, z = local(shape, work, 0, c, 1), local(shape, work, 1, n, 1)
    sources = local(shape, work, 2, 2 * n + c, 1)  # z, the remainder e, and (1, β)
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
            back = view(trail, entry, n, trail_columns(shape))
            multiply(z, at(back, 0, 0, n, 2 * n + c), sources)


@kernel(ARGUMENTS + " f2 f2 i1 f3 f3")
def smooth(
    shape: Shape,
    values: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    leads: np.ndarray,
    inputs: np.ndarray,
    y: np.ndarray,
    sigma: np.ndarray,
    wanted: np.ndarray,
    normals: np.ndarray,
    flat_normals: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Condition on the readings, in square-root form throughout.

    `wanted` holds two flags, for `ahead` and for `moments`; a result that is not wanted is empty.
    `normals` is (draws, rows, n) and `flat_normals` is (draws, units, d).

    Returns
    -------
    report
        A status, the log density, and for a failure its unit, its flat index in `y` and its size.
    ahead
        (rows, 2p), by sorted position: one-step residuals, then their inverse variances.
    moments
        (rows, n·(1 + d + n)): each state's mean, then a factor of its covariance.
    paths
        (draws, rows, n); NaN after a failure.
    """
    n, c, rows = shape.n, shape.d + 1, len(order)
    layout = Layout(order, bounds, steps, leads, inputs)
    check_sizes(values, layout, y, sigma)
    check_stored(shape, rows * wanted[1])
    stepper, record = new_stepper(shape, blocks, layout), new_record(shape, layout)
    backward = wanted[1] != 0 or len(normals) > 0
    trail = np.empty((len(record.slots) if backward else 0, n * trail_columns(shape)))
    report, ahead = np.zeros(5), np.empty((rows * wanted[0], 2 * shape.p))
    moments, paths = np.empty((rows * wanted[1], n * (c + n))), np.empty(normals.shape)
    for unit in range(len(bounds) - 1):
        own = order[bounds[unit] : bounds[unit + 1]]
        if unit == 0 or (len(values) > 1 and len(own) > 0):
            unpack(values, slots, unit, stepper.theta)
            expand(shape, stepper)
        if len(own) == 0:
            continue
        status, index, size = root_filter(shape, stepper, layout, unit, y, sigma, record, trail)
        if status == OK:
            status, part = evidence(shape, stepper, layout, unit, y, record, ahead[bounds[unit] :])
            report[1] += part
        if status != OK:
            report[0], report[1], report[2], report[3] = status, -np.inf, unit, index
            report[4] = size
            paths = np.full(normals.shape, np.nan)
            break
        if wanted[1]:
            _moments(shape, own, record, trail, moments)
        for draw in range(len(normals)):
            _path(shape, own, record, trail, normals[draw], flat_normals[draw, unit], paths[draw])
    if was_interrupted(shape, len(order)):
        report[0], report[1], paths = INTERRUPTED, -np.inf, np.full(normals.shape, np.nan)
    return report, ahead, moments, paths

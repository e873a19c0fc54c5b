"""One posterior path for each of many sets of coefficients, on covariances.

Shift every noise and every error by a draw of itself. The posterior mean of that perturbed problem
is an exact draw from the original one, and needs a factor of no covariance but the noise's.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, apart
from pmde._jit.small import add, add_product, assign, clear, local, multiply, natural, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.covariance_filter import observe, propagate
from pmde._solvers.kalman.interrupts import was_interrupted
from pmde._solvers.kalman.record import mirror, predict_mean, residual, start_covariance
from pmde._solvers.kalman.roots import cholesky
from pmde._solvers.kalman.scratch import FILTER_ROWS, Filter
from pmde._solvers.kalman.steps import discretise
from pmde._solvers.kalman.system import (
    IMPRECISE,
    INTERRUPTED,
    OK,
    Coefficients,
    Layout,
    Shape,
    extent,
    unpack,
)
from pmde._solvers.kalman.taylor import Stepper, load, new_stepper


class Cases(NamedTuple):
    """For each path: its coefficients, its readings of the first rows, and standard normals."""

    values: Annotated[Floats, "paths, units | 1, entries"]
    y: Annotated[Floats, "paths | 1, read, p"]
    sigma: Annotated[Floats, "paths | 1, read | 1, p"]
    noise: Annotated[Floats, "paths, rows, n"]
    errors: Annotated[Floats, "paths, read, p"]


class Wanted(NamedTuple):
    """What a path is to give."""

    places: Annotated[Ints, "rows"]  # each row's place in the result, or −1
    states: Annotated[Ints, "states"]  # if there are none, it gives the outputs
    included: Annotated[Floats, "entries"]  # 1 for the coefficients that count in the outputs


class Pass(NamedTuple):
    """What the filter leaves for the walk back."""

    states: np.ndarray  # [A | P | mean] at each position
    readings: np.ndarray  # for each row of y and output, the gain and then v/S
    work: np.ndarray


@apart
def _forward(
    shape: Shape,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    data: tuple[np.ndarray, ...],
    kept: Pass,
) -> int:
    (n, p, k), work, (y, sigma, noise, errors) = (shape.n, shape.p, shape.k), kept.work, data
    step = local(shape, work, Filter.step, n, 2 * (n + k))
    mean = local(shape, work, Filter.mean, n, 1)
    P = local(shape, work, Filter.P, n, n)
    L = local(shape, work, Filter.L, n, n)
    new = local(shape, work, Filter.new, n, 2 * (n + k))
    root = local(shape, work, Filter.root, n, n)
    outputs = local(shape, work, Filter.outputs, p, n + k + 1)
    gain = local(shape, work, Filter.gain, 1, n + 1)
    peak = local(shape, work, Filter.peak, 2, n + p)
    v = local(shape, work, Filter.v, 1, 1)
    scrap = local(shape, work, Filter.scrap, 2, n)
    assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
    assign(mean, at(stepper.theta, 0, n + k, n, 1))
    start_covariance(shape, stepper, P)
    clear(peak)
    clear(new)

    first, current, sound = layout.bounds[unit], np.nan, True
    for i in range(first, layout.bounds[unit + 1]):
        row, h = natural(layout.order[natural(i)]), -1.0 if i == first else layout.steps[i]
        changed, current = h != current, h
        if changed:
            if discretise(shape, stepper, layout.leads, unit, h, new) != OK:
                return IMPRECISE
            assign(step, new)
        sound &= propagate(shape, stepper, step, P, peak, work)
        if changed:
            if i == first:  # the start's variance is part of the first noise
                assign(at(new, 0, n, n, n), P)
            cholesky(at(new, 0, n, n, n), root, at(scrap, 0, 0, 1, n), at(scrap, 1, 0, 1, n))
            assign(L, root)
        predict_mean(shape, stepper, layout, i, i == first, step, mean, work)
        add_product(mean, 1.0, L, view(noise, i, n, 1))
        for o in range(p if row < len(y) else 0):
            clear(gain)
            if not np.isnan(y[row, o]):
                sd = sigma[row if len(sigma) > 1 else 0, o]
                sound &= observe(shape, outputs, o, sd * sd, P, gain, peak, work)
                reading = y[row, o] + sd * errors[row, o]
                residual(shape, outputs, o, layout.inputs, row, reading, mean, v)
                add(mean, v[0, 0], at(gain, 0, 0, 1, n).T)
                gain[0, n] *= v[0, 0]
            assign(at(view(kept.readings, row, p, n + 1), o, 0, 1, n + 1), gain)
        mirror(shape, P)
        state = view(kept.states, i, n, 2 * n + 1)
        assign(at(state, 0, 0, n, n), step)
        assign(at(state, 0, n, n, n), P)
        assign(at(state, 0, 2 * n, n, 1), mean)
    return OK if sound else IMPRECISE


@apart
def _backward(
    shape: Shape,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    kept: Pass,
    asked: tuple[np.ndarray, ...],
    out: np.ndarray,
) -> int:
    (n, p, k), work, (places, states, shown) = (shape.n, shape.p, shape.k), kept.work, asked
    r = local(shape, work, Filter.r, n, 1)
    ahead = local(shape, work, Filter.ahead, n, 1)
    x = local(shape, work, Filter.x, n, 1)
    u = local(shape, work, Filter.u, 1, 1)
    outputs = local(shape, work, Filter.outputs, p, n + k + 1)
    total = 0.0
    assign(outputs, at(shown, n, 0, p, n + k + 1))
    clear(r)
    for i in range(layout.bounds[unit + 1] - 1, layout.bounds[unit] - 1, -1):
        row, state = natural(layout.order[natural(i)]), view(kept.states, i, n, 2 * n + 1)
        if places[row] >= 0:
            assign(x, at(state, 0, 2 * n, n, 1))
            add_product(x, 1.0, at(state, 0, n, n, n), r)
            for j in range(len(states)):
                out[places[row], j] = x[states[j], 0]
            for o in range(0 if len(states) else p):
                residual(shape, outputs, o, layout.inputs, row, 0.0, x, u)
                out[places[row], o] = -u[0, 0]
            total += x[0, 0]
        for o in range(p - 1 if row < len(kept.readings) else -1, -1, -1):
            gain = at(view(kept.readings, row, p, n + 1), o, 0, 1, n + 1)
            multiply(u, at(gain, 0, 0, 1, n), r)
            add(r, gain[0, n] - u[0, 0], at(stepper.theta, n + o, 0, 1, n).T)
        assign(ahead, r)
        for b in range(shape.blocks):
            lo, w = extent(shape, stepper.blocks, b)
            multiply(at(r, lo, 0, w, 1), at(state, lo, lo, w, w).T, at(ahead, lo, 0, w, 1))
    return OK if np.isfinite(total) else IMPRECISE


@Compiled
def sample(
    shape: Shape,
    slots: Annotated[Ints, "entries"],
    blocks: Annotated[Ints, "blocks, 4"],
    roles: Annotated[Ints, "n"],
    layout: Layout,
    cases: Cases,
    wanted: Wanted,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw paths of a system with constant coefficients and no flat directions.

    Returns a status and the values for each path. A path that fails needs the square-root smoother,
    which also knows the cause.
    """
    n, p, bounds, (values, y, sigma, noise, errors) = shape.n + 0, shape.p + 0, layout.bounds, cases
    (places, states, included), rows = wanted, len(layout.order)
    stepper = new_stepper(shape, Coefficients(values[0], slots, blocks, roles), layout)
    status, count = np.zeros(len(values), np.int64), 0
    for place in places:
        count += place >= 0
    out = np.empty((len(values), count, len(states) if len(states) else p))
    work = np.empty((FILTER_ROWS, 2 * (n + p + 2) * (n + shape.k + 1)))
    kept = Pass(np.empty((rows, n * (2 * n + 1))), np.empty((y.shape[1], p * (n + 1))), work)
    shown, part = np.empty(stepper.theta.shape), np.empty((1, len(slots)))
    for path in range(len(values)):
        own = values[path]
        data = y[min(path, len(y) - 1)], sigma[min(path, len(sigma) - 1)], noise[path], errors[path]
        for unit in range(len(bounds) - 1):
            if unit < len(own) and (len(own) == 1 or bounds[unit + 1] > bounds[unit]):
                load(shape, Coefficients(own, slots, blocks, roles), stepper, unit)
                for j in range(len(slots)):
                    part[0, j] = included[j] * own[unit, j]
                unpack(Coefficients(part, slots, blocks, roles), unit * 0, shown)
            if status[path] == OK and bounds[unit + 1] > bounds[unit]:
                status[path] = _forward(shape, stepper, layout, unit, data, kept) or _backward(
                    shape, stepper, layout, unit, kept, (places, states, shown), out[path]
                )
    if was_interrupted(shape, rows):
        status = np.full(len(values), INTERRUPTED, np.int64)
    return status, out

"""The prior as a map from standard normals to states, xᵢ = Aᵢxᵢ₋₁ + Lᵢzᵢ + bᵢ, and its reverse.

At a unit's first row, A is zero and L and b describe the whole state. A diffuse state has a 1 on
L's diagonal there, so that its entry of z is the state itself.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, allocating, inner, returned
from pmde._jit.small import add, add_product, assign, clear, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted, was_interrupted
from pmde._solvers.kalman.record import start_covariance, start_reverse
from pmde._solvers.kalman.roots import cholesky, cholesky_reverse
from pmde._solvers.kalman.steps import discretise, discretise_reverse
from pmde._solvers.kalman.system import (
    DIFFUSE,
    INTERRUPTED,
    OK,
    OVERFLOW,
    Coefficients,
    Layout,
    Shape,
    check_sizes,
    check_stored,
    drive,
    set_of,
)
from pmde._solvers.kalman.taylor import Stepper, load, load_for, new_stepper, unload


class Moves(NamedTuple):
    """The result of `transitions`."""

    report: Annotated[Ints, "2"]  # a status, and the unit that failed
    moves: Annotated[Floats, "rows, n * (2 * n + 1)"]  # [A | L | b], or zeros after a failure


class Work(NamedTuple):
    """The latest step and its factor, and their gradients."""

    step: Annotated[Floats, "n, 2 * (n + k)"]
    L: Annotated[Floats, "n, n"]
    pivots: Annotated[Floats, "1, n"]
    left: Annotated[Floats, "1, n"]
    AP: Annotated[Floats, "n, n"]  # for an opening step, A times the start's covariance
    push: Annotated[Floats, "2 * k, 1"]
    gstep: Annotated[Floats, "n, 2 * (n + k)"]
    gL: Annotated[Floats, "n, n"]
    gQ: Annotated[Floats, "n, n"]
    gm0: Annotated[Floats, "n, 1"]


@allocating
def _new_work(shape: Shape) -> Work:
    n, k = shape.n + 0, shape.k + 0
    steps, squares, rows = np.zeros((2, n, 2 * (n + k))), np.zeros((4, n, n)), np.zeros((2, 1, n))
    push, gm0 = np.zeros((2 * k, 1)), np.zeros((n, 1))
    L, AP, gL, gQ = squares[0], squares[1], squares[2], squares[3]
    return Work(steps[0], L, rows[0], rows[1], AP, push, steps[1], gL, gQ, gm0)


@inner
def _factorise(
    shape: Shape, stepper: Stepper, leads: np.ndarray, unit: int, h: float, work: Work
) -> int:
    """Leave the step of length `h` in `work`, with the factor of its noise."""
    n, step = shape.n, work.step
    clear(step)
    status = discretise(shape, stepper, leads, unit, h, step)
    A, Q = at(step, 0, 0, n, n), at(step, 0, n, n, n)
    if h < 0:
        start_covariance(shape, stepper, work.L)
        multiply(work.AP, A, work.L)
        add_product(Q, 1.0, work.AP, A.T)
    cholesky(Q, work.L, work.pivots, work.left)
    for i in range(n):
        for j in range(2 * (n + shape.k)):
            if status == OK and not np.isfinite(step[i, j]):
                status = OVERFLOW
    return status


@inner
def _forward(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    work: Work,
    out: np.ndarray,
) -> int:
    n, k, first, step = shape.n, shape.k, layout.bounds[unit], work.step
    for i in range(first, layout.bounds[unit + 1]):
        if is_interrupted(shape, i):
            return INTERRUPTED
        if shape.varying and i > first:
            load_for(shape, system, stepper, layout.order[i], layout.steps[i])
        if shape.varying or i <= first + 1 or layout.steps[i] != layout.steps[i - 1]:
            h = -1.0 if i == first else layout.steps[i]
            status = _factorise(shape, stepper, layout.leads, unit, h, work)
            if status != OK:
                return status
        move = view(out, layout.order[i], n, 2 * n + 1)
        assign(at(move, 0, 0, n, n), step)
        assign(at(move, 0, n, n, n), work.L)
        drive(shape, layout, i, i == first, work.push)
        multiply(at(move, 0, 2 * n, n, 1), at(step, 0, 2 * n, n, 2 * k), work.push)
        if i == first:
            m0 = at(stepper.theta, 0, n + k, n, 1)
            add_product(at(move, 0, 2 * n, n, 1), 1.0, at(step, 0, 0, n, n), m0)
            clear(at(move, 0, 0, n, n))
            for j in range(n):
                if stepper.roles[j] == DIFFUSE:
                    move[j, n + j] = 1.0
    return OK


@inner
def _reverse(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    work: Work,
    gmoves: np.ndarray,
    gvalues: np.ndarray,
) -> None:
    n, k, first, end = shape.n, shape.k, layout.bounds[unit], layout.bounds[unit + 1]
    A, gstep, gL, gQ = at(work.step, 0, 0, n, n), work.gstep, work.gL, work.gQ
    for i in range(first, end):
        if is_interrupted(shape, i):
            return
        gmove = view(gmoves, layout.order[i], n, 2 * n + 1)
        gA, gb = at(gstep, 0, 0, n, n), at(gmove, 0, 2 * n, n, 1)
        add(gA, 1.0, gmove)
        add(gL, 1.0, at(gmove, 0, n, n, n))
        drive(shape, layout, i, i == first, work.push)
        add_product(at(gstep, 0, 2 * n, n, 2 * k), 1.0, gb, work.push.T)
        if shape.varying:
            load_for(
                shape, system, stepper, layout.order[i], layout.steps[i] if i > first else -1.0
            )
        elif first < i < end - 1 and layout.steps[i + 1] == layout.steps[i]:
            continue
        h = -1.0 if i == first else layout.steps[i]
        if _factorise(shape, stepper, layout.leads, unit, h, work) == OK:
            cholesky_reverse(work.L, work.pivots, gL, gQ)
            assign(at(gstep, 0, n, n, n), gQ)
            if i == first:
                multiply(gA, gb, at(stepper.theta, 0, n + k, n, 1).T)
                add_product(gA, 2.0, gQ, work.AP)
                multiply(work.gm0, A.T, gb)
                multiply(gL, gQ, A)
                multiply(gQ, A.T, gL)
                start_reverse(shape, stepper, work.gm0, gQ)
            discretise_reverse(shape, stepper, i == first, gstep)
        if shape.varying:
            unload(shape, system, stepper, layout.order[i], gvalues)
        clear(gstep)
        clear(gL)


@Compiled
def transitions(shape: Shape, system: Coefficients, layout: Layout) -> Moves:
    """The map into each row."""
    rows, bounds = len(layout.order), layout.bounds
    check_sizes(shape, system, layout, rows, rows)
    check_stored(shape, rows)
    stepper, work = new_stepper(shape, system, layout), _new_work(shape)
    report, moves = np.zeros(2, np.int64), np.empty((rows, shape.n * (2 * shape.n + 1)))
    for unit in range(len(bounds) - 1):
        if bounds[unit] == bounds[unit + 1] or report[0] != OK:
            continue
        if bounds[unit] == 0 or len(system.values) > 1:
            load(shape, system, stepper, set_of(shape, system, layout, unit))
        report[0], report[1] = _forward(shape, system, stepper, layout, unit, work, moves), unit
    if was_interrupted(shape, rows):
        report[0] = INTERRUPTED
    return returned(Moves(report, moves if report[0] == OK else np.zeros(moves.shape)))


@Compiled
def transitions_reverse(
    shape: Shape,
    system: Coefficients,
    layout: Layout,
    gmoves: Annotated[Floats, "rows, n * (2 * n + 1)"],
) -> Annotated[Floats, "sets, entries"]:
    """The gradient for the coefficients, given that for the `moves` of `transitions`."""
    rows, bounds, shared = len(layout.order), layout.bounds, len(system.values) == 1
    stepper, work = new_stepper(shape, system, layout), _new_work(shape)
    gvalues = np.zeros(system.values.shape)
    for unit in range(len(bounds) - 1):
        if bounds[unit] == bounds[unit + 1]:
            continue
        own = set_of(shape, system, layout, unit)
        if bounds[unit] == 0 or not shared:
            load(shape, system, stepper, own)
        _reverse(shape, system, stepper, layout, unit, work, gmoves, gvalues)
        if bounds[unit + 1] == rows or not shared:
            unload(shape, system, stepper, own, gvalues)
    return np.full(gvalues.shape, np.nan) if was_interrupted(shape, rows) else gvalues

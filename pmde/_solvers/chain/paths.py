"""The prior as a map from standard normals to states, xᵢ = Aᵢxᵢ₋₁ + Lᵢzᵢ + bᵢ, and its reverse.

At a unit's first row, A is zero and L and b describe the whole state. A diffuse state has a 1 on
L's diagonal there, so that its entry of z is the state itself.
"""

import numpy as np

from pmde._jit import allocating, inner, kernel
from pmde._jit.small import add, add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.chain.factor import cholesky, cholesky_reverse
from pmde._solvers.chain.interrupts import is_interrupted, was_interrupted
from pmde._solvers.chain.record import start_covariance, start_reverse
from pmde._solvers.chain.steps import discretise, discretise_reverse
from pmde._solvers.chain.system import (
    ARGUMENTS,
    FIRST,
    FLAT,
    INTERRUPTED,
    OK,
    OVERFLOW,
    Layout,
    Shape,
    check_sizes,
    check_stored,
    collect,
    drive,
    unpack,
)
from pmde._solvers.chain.taylor import Stepper, expand, expand_reverse, new_stepper


@allocating
def _new_work(shape: Shape) -> np.ndarray:
    return np.zeros((12, 2 * (shape.n + 1) * (shape.n + shape.k)))


@inner
def _factorise(
    shape: Shape, stepper: Stepper, leads: np.ndarray, unit: int, h: float, work: np.ndarray
) -> int:
    """Leave the step, L and its pivots in rows 0 to 2 of `work`; for an opening, A·P0 in row 3."""
    n = shape.n
    step, L = local(shape, work, 0, n, 2 * (n + shape.k)), local(shape, work, 1, n, n)
    clear(step)
    status = discretise(shape, stepper, leads, unit, h, step)
    A, Q = at(step, 0, 0, n, n), at(step, 0, n, n, n)
    if h < 0:
        start_covariance(shape, stepper, L)
        multiply(local(shape, work, 3, n, n), A, L)
        add_product(Q, 1.0, local(shape, work, 3, n, n), A.T)
    cholesky(Q, L, local(shape, work, 2, 1, n), local(shape, work, 4, 1, n))
    for i in range(n):
        for j in range(2 * (n + shape.k)):
            if status == OK and not np.isfinite(step[i, j]):
                status = OVERFLOW
    return status


@inner
def _forward(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, work: np.ndarray, out: np.ndarray
) -> int:
    n, k, first = shape.n, shape.k, layout.bounds[unit]
    step, push = local(shape, work, 0, n, 2 * (n + k)), local(shape, work, 5, 2 * k, 1)
    for i in range(first, layout.bounds[unit + 1]):
        if is_interrupted(shape, i):
            return INTERRUPTED
        if i <= first + 1 or layout.steps[i] != layout.steps[i - 1]:
            h = -1.0 if i == first else layout.steps[i]
            status = _factorise(shape, stepper, layout.leads, unit, h, work)
            if status != OK:
                return status
        move = view(out, layout.order[i], n, 2 * n + 1)
        assign(at(move, 0, 0, n, n), step)
        assign(at(move, 0, n, n, n), local(shape, work, 1, n, n))
        drive(shape, layout, i, i == first, push)
        multiply(at(move, 0, 2 * n, n, 1), at(step, 0, 2 * n, n, 2 * k), push)
        if i == first:
            m0 = at(stepper.theta, 0, n + k, n, 1)
            add_product(at(move, 0, 2 * n, n, 1), 1.0, at(step, 0, 0, n, n), m0)
            clear(at(move, 0, 0, n, n))
            for block in stepper.blocks:
                for j in range(block[FIRST], block[FIRST] + block[FLAT]):
                    move[j, n + j] = 1.0
    return OK


@inner
def _reverse(
    shape: Shape, stepper: Stepper, layout: Layout, unit: int, work: np.ndarray, gout: np.ndarray
) -> None:
    n, k, first, end = shape.n, shape.k, layout.bounds[unit], layout.bounds[unit + 1]
    A = at(local(shape, work, 0, n, 2 * (n + k)), 0, 0, n, n)
    push = local(shape, work, 5, 2 * k, 1)
    gstep, gL = local(shape, work, 6, n, 2 * (n + k)), local(shape, work, 7, n, n)
    gQ, gQA = local(shape, work, 8, n, n), local(shape, work, 9, n, n)
    gm0 = local(shape, work, 10, n, 1)
    for i in range(first, end):
        if is_interrupted(shape, i):
            return
        gmove = view(gout, layout.order[i], n, 2 * n + 1)
        gA, gb = at(gstep, 0, 0, n, n), at(gmove, 0, 2 * n, n, 1)
        add(gA, 1.0, gmove)
        add(gL, 1.0, at(gmove, 0, n, n, n))
        drive(shape, layout, i, i == first, push)
        add_product(at(gstep, 0, 2 * n, n, 2 * k), 1.0, gb, push.T)
        if first < i < end - 1 and layout.steps[i + 1] == layout.steps[i]:
            continue
        h = -1.0 if i == first else layout.steps[i]
        if _factorise(shape, stepper, layout.leads, unit, h, work) == OK:
            cholesky_reverse(local(shape, work, 1, n, n), local(shape, work, 2, 1, n), gL, gQ)
            assign(at(gstep, 0, n, n, n), gQ)
            if i == first:
                multiply(gA, gb, at(stepper.theta, 0, n + k, n, 1).T)
                add_product(gA, 2.0, gQ, local(shape, work, 3, n, n))
                multiply(gm0, A.T, gb)
                multiply(gQA, gQ, A)
                multiply(gQ, A.T, gQA)
                start_reverse(shape, stepper, gm0, gQ)
            discretise_reverse(shape, stepper, i == first, gstep)
        clear(gstep)
        clear(gL)


@kernel(ARGUMENTS)
def transitions(
    shape: Shape,
    values: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    leads: np.ndarray,
    inputs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return a status with the unit that failed, and ``[A | L | b]`` for each row, or zeros."""
    layout = Layout(order, bounds, steps, leads, inputs)
    check_sizes(values, layout, inputs, inputs)
    check_stored(shape, len(order))
    stepper, work = new_stepper(shape, blocks, layout), _new_work(shape)
    report, moves = np.zeros(2, np.int64), np.empty((len(order), shape.n * (2 * shape.n + 1)))
    for unit in range(len(bounds) - 1):
        if unit < len(values):
            unpack(values, slots, unit, stepper.theta)
            expand(shape, stepper)
        report[0], report[1] = _forward(shape, stepper, layout, unit, work, moves), unit
        if report[0] != OK:
            moves = np.zeros(moves.shape)
            break
    if was_interrupted(shape, len(order)):
        report[0], moves = INTERRUPTED, np.zeros(moves.shape)
    return report, moves


@kernel(ARGUMENTS + " f2")
def transitions_reverse(
    shape: Shape,
    values: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    steps: np.ndarray,
    leads: np.ndarray,
    inputs: np.ndarray,
    gmoves: np.ndarray,
) -> tuple[np.ndarray]:
    """Return the gradient for `values`, given the gradient for the result of `transitions`."""
    layout = Layout(order, bounds, steps, leads, inputs)
    stepper, work = new_stepper(shape, blocks, layout), _new_work(shape)
    gvalues, units = np.zeros(values.shape), len(bounds) - 1
    for unit in range(units):
        if unit < len(values):
            unpack(values, slots, unit, stepper.theta)
            expand(shape, stepper)
        _reverse(shape, stepper, layout, unit, work, gmoves)
        if len(values) > 1 or unit == units - 1:
            expand_reverse(shape, stepper)
            collect(stepper.gtheta, slots, min(unit, len(values) - 1), gvalues)
    if was_interrupted(shape, len(order)):
        gvalues = np.full(values.shape, np.nan)
    return (gvalues,)


@kernel("i1 f2 f2")
def unfold(shape: Shape, order: np.ndarray, moves: np.ndarray, z: np.ndarray) -> tuple[np.ndarray]:
    """Return the states, (rows, n), that the standard normals `z` stand for."""
    n = shape.n
    if len(z) != len(order):
        raise ValueError("X has another length than the process was sampled at. Use conditional.")
    x, before = np.empty(z.shape), -1
    for row in order:
        for i in range(n):
            start = i * (2 * n + 1)
            total = moves[row, start + 2 * n]
            for j in range(n):
                total += moves[row, start + n + j] * z[row, j]
                if moves[row, start + j] != 0:
                    total += moves[row, start + j] * x[before, j]
            x[row, i] = total
        before = row
    return (x,)


@kernel("i1 f2 f2 f2 f2")
def unfold_reverse(
    shape: Shape, order: np.ndarray, moves: np.ndarray, z: np.ndarray, x: np.ndarray, gx: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gradients for `moves` and `z`, given the gradient for the states `x`."""
    n = shape.n
    gmoves, gz, carried = np.zeros(moves.shape), np.zeros(z.shape), np.zeros(z.shape)
    for position in range(len(order) - 1, -1, -1):
        row, before = order[position], order[position - 1]
        for i in range(n):
            start, g = i * (2 * n + 1), gx[row, i] + carried[row, i]
            gmoves[row, start + 2 * n] = g
            for j in range(n):
                gmoves[row, start + n + j] = g * z[row, j]
                gz[row, j] += g * moves[row, start + n + j]
                if position > 0:
                    gmoves[row, start + j] = g * x[before, j]
                    carried[before, j] += g * moves[row, start + j]
    return gmoves, gz

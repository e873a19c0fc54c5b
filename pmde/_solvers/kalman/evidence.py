"""The log density of one unit's readings, with the flat directions integrated out."""

import numpy as np

from pmde._jit import apart, inline
from pmde._jit.small import assign, clear, local, multiply, natural, view
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.observability import pinned_from
from pmde._solvers.kalman.record import Record
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.system import OK, OVERFLOW, UNPINNED, Coefficients, Layout, Shape
from pmde._solvers.kalman.taylor import Stepper

# A flat direction is unseen if less than this share of its information is its own.
UNSEEN = 1e-22


@inline
def times(logs: float, product: float, weight: float) -> tuple[float, float]:
    """exp(logs)·product·weight in the same two parts. It seldom takes a logarithm."""
    grown = product * weight
    return (logs, grown) if 1e-290 < grown < 1e290 else (logs + np.log(product), weight)


@inline
def absorb(shape: Shape, v: np.ndarray, weight: float, U: np.ndarray, total: np.ndarray) -> float:
    """Rotate a residual into the least-squares problem for β, without square roots.

    `U` is unit upper triangular with the pivots on its diagonal; column 0 is the right-hand side.
    Afterwards ``v[0, 0]`` is the residual given all earlier readings. Returns its weight, which is
    0 if the reading went to pin a new direction.
    """
    c = shape.d + 1
    for j in range(1, c):
        total[0, j] += weight * v[0, j] ** 2
    for j in range(1, c):
        x, pivot = v[0, j], U[j, j]
        grown = pivot + weight * x * x
        if grown == 0 or (pivot == 0 and grown <= UNSEEN * total[0, j]):
            continue
        keep, take = pivot / grown, weight * x / grown
        U[j, j] = grown
        weight *= keep
        entry = v[0, 0]
        v[0, 0], U[j, 0] = entry - x * U[j, 0], keep * U[j, 0] + take * entry
        for column in range(natural(j + 1), c):
            entry = v[0, column]
            v[0, column] = entry - x * U[j, column]
            U[j, column] = keep * U[j, column] + take * entry
    return weight


@inline
def solve_flat(shape: Shape, U: np.ndarray, total: np.ndarray, T: np.ndarray) -> bool:
    """Write T, which maps (1, standard normals) to (1, β); returns whether all of β is seen."""
    c, inflation = shape.d + 1, 0.0
    clear(T)
    T[0, 0] = 1.0
    for j in range(c - 1, 0, -1):
        T[j, 0], T[j, j] = -U[j, 0], 1.0 / np.sqrt(U[j, j])
        for later in range(j + 1, c):
            for column in range(c):
                T[j, column] -= U[j, later] * T[later, column]
        for column in range(j, c):
            inflation += total[0, j] * T[j, column] ** 2
    return inflation * UNSEEN < 1


@inline
def _centre(shape: Shape, record: Record, rows: int) -> None:
    """Rewrite the means and residuals for β = its estimate + a factor × standard normals."""
    n, p, c = shape.n, shape.p, shape.d + 1
    T = view(record.flat, 0, c, c)
    mean = local(shape, record.work, Filter.mean, n, c)
    residuals = local(shape, record.work, Filter.residuals, p, c)
    for entry in range(rows + 1):
        if entry < rows and is_interrupted(shape, entry):
            return
        assign(mean, view(record.means, entry, n, c))
        multiply(view(record.means, entry, n, c), mean, T)
        assign(residuals, view(record.residuals, entry, p, c))
        multiply(view(record.residuals, entry, p, c), residuals, T)


@inline
def first_pinned(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    y: np.ndarray,
    record: Record,
) -> int:
    """`pinned_from` for a unit that has been filtered."""
    if shape.d == 0:
        return 0
    own = slice(layout.bounds[unit], layout.bounds[unit + 1])
    moves, readings = (record.moves, record.slots[1:], shape.n + 0), (y, layout.order[own], np.nan)
    steps = layout.steps[own]
    return pinned_from(shape, system, stepper.theta, steps, moves, readings, stepper.work)


@apart
def evidence(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    y: np.ndarray,
    record: Record,
    ahead: np.ndarray,
) -> tuple[int, float]:
    """Return a status and the log density, and centre the record on the posterior of β.

    Unless it is empty, `ahead` receives each reading's one-step residual and then its weight.
    """
    n, p, c = shape.n, shape.p, shape.d + 1
    rows = layout.bounds[unit + 1] - layout.bounds[unit]
    pinned = first_pinned(shape, system, stepper, layout, unit, y, record) < rows
    U = local(shape, record.work, Filter.U, c, c)
    total = local(shape, record.work, Filter.total, 1, c)
    v = local(shape, record.work, Filter.v, 1, c)
    clear(U)
    clear(total)
    squares, logs, product, count = 0.0, 0.0, 1.0, 0
    for entry in range(1, rows + 1):
        gains = view(record.gains, record.slots[natural(entry)], p, n + 1)
        residuals = view(record.residuals, entry, p, c)
        for o in range(p):
            weight = gains[o, n]
            for column in range(c):
                v[0, column] = residuals[o, column]
            if weight != 0:
                count += 1
                logs, product = times(logs, product, weight)
                weight = absorb(shape, v, weight, U, total)
                squares += weight * v[0, 0] ** 2
            if len(ahead):
                ahead[entry - 1, o], ahead[entry - 1, p + o] = v[0, 0], weight
    logs += np.log(product)
    if not np.isfinite(logs + squares):
        return OVERFLOW, -np.inf
    for j in range(1, c):
        logs -= np.log(U[j, j])
    if shape.d > 0:
        if not (pinned and solve_flat(shape, U, total, view(record.flat, 0, c, c))):
            return UNPINNED, -np.inf
        _centre(shape, record, rows)
    return OK, 0.5 * (logs - squares - (count - shape.d) * np.log(2 * np.pi))

"""The Kalman filter on square roots, which never subtracts one covariance from another.

Given the rows so far, the state is mean + L·z with z standard normal. Each row rotates the old z,
the step's noise and the readings' errors into the innovations, a new z, and a remainder e that no
later reading can see. So the old z is b + J·z + E·e, where J and E are parts of a rotation. That
is all a smoother needs, and it takes no inverse: zero noise and exact readings are ordinary cases.

Over a long gap the mean strays far, and the next reading would bring it back by a subtraction. So
as much of it as is moderate in standard deviations is moved into a mean ζ of z, which is rotated
along. The recorded means hold the rest, and at a unit's last row the whole.
"""

import numpy as np

from pmde._jit import inline, inner
from pmde._jit.small import add, add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.record import Record, begin, carry, predict_mean, residual
from pmde._solvers.kalman.roots import cholesky, rotate, triangulate
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.steps import discretise
from pmde._solvers.kalman.system import (
    CONTRADICTION,
    INTERRUPTED,
    OK,
    OVERFLOW,
    Coefficients,
    Data,
    Layout,
    Shape,
)
from pmde._solvers.kalman.taylor import Stepper, load

ROUNDING = 1e-14  # a standard deviation that falls to this share of its size is zero
AGREEMENT = 1e-9  # the share of the largest reading within which exact readings agree
MODERATE = 1e4  # the most standard deviations of a mean that go into ζ
_RETRY = -1


@inline
def link_columns(shape: Shape) -> int:
    """The width of ``[J | E | b | j]``, where j is the response to the row's innovations."""
    return 2 * shape.n + shape.d + 1 + shape.p


@inline
def _spread(X: np.ndarray, n: int, row: int) -> float:
    total = 0.0
    for j in range(1, n + 1):
        total += X[row, j] ** 2
    return total


@inner
def _read(
    shape: Shape, outputs: np.ndarray, o: int, sigma: float, X: np.ndarray, work: np.ndarray
) -> float:
    """Rotate reading `o` into column 0 of X, and return its standard deviation, up to sign."""
    n = shape.n
    spreads = local(shape, work, Filter.spreads, 1, n)
    clear(at(X, 0, 0, len(X), 1))
    X[0, 0] = sigma
    multiply(at(X, 0, 1, 1, n), at(outputs, o, 0, 1, n), at(X, 1, 1, n, n))
    if sigma == 0:
        bulk = 0.0
        for j in range(n):
            spreads[0, j] = _spread(X, n, 1 + j)
            bulk += outputs[o, j] ** 2 * spreads[0, j]
        if _spread(X, n, 0) <= ROUNDING**2 * bulk < np.inf:
            return 0.0
    for j in range(n, 0, -1):
        rotate(X, 0, 0, j)
    if sigma == 0:
        for j in range(n):
            if _spread(X, n, 1 + j) <= ROUNDING**2 * spreads[0, j]:
                clear(at(X, 1 + j, 1, 1, n))
    return X[0, 0]


@inner
def _whiten(n: int, X: np.ndarray, mean: np.ndarray, units: np.ndarray) -> None:
    """Move `mean` into ζ, the last rows of X. `units` has a natural size for each column, or 0."""
    for column in range(mean.shape[1]):
        row = 1 + len(mean) + column
        for j in range(n if units[0, column] > 0 else 0):
            if abs(mean[j, column]) * units[0, column] < MODERATE * abs(X[1 + j, 1 + j]):
                shift = mean[j, column] / X[1 + j, 1 + j]
                X[row, 1 + j] += shift
                mean[j, column] = 0.0
                for i in range(j + 1, len(mean)):
                    mean[i, column] -= X[1 + i, 1 + j] * shift
            if abs(X[row, 1 + j]) * units[0, column] < 1e-150:  # subnormals would be slow
                X[row, 1 + j] = 0.0


@inner
def _last_read(layout: Layout, unit: int, y: np.ndarray) -> int:
    """The unit's last position that has a reading, or −1."""
    for i in range(layout.bounds[unit + 1] - 1, layout.bounds[unit] - 1, -1):
        for o in range(y.shape[1]):
            if not np.isnan(y[layout.order[i], o]):
                return i
    return -1


@inline
def _run(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    data: Data,
    record: Record,
    links: np.ndarray,
    whole: np.ndarray,
    largest: float,
    least: float,
) -> tuple[int, int, float]:
    n, p, k, c, work = shape.n, shape.p, shape.k, shape.d + 1, record.work
    (y, sigma), first, end = data, layout.bounds[unit], layout.bounds[unit + 1]
    if shape.varying:
        load(shape, system, stepper, layout.order[first])
    begin(shape, stepper, layout, unit, record, least)
    tracked = links.shape[1] // link_columns(shape) if len(links) else 0
    step = local(shape, work, Filter.step, n, 2 * (n + k))
    mean = local(shape, work, Filter.mean, n + tracked, c)
    noise = local(shape, work, Filter.noise, n, n)
    v = local(shape, work, Filter.v, 1, c)
    pivots = local(shape, work, Filter.pivots, 1, n)
    left = local(shape, work, Filter.left, 1, n)
    outputs = local(shape, work, Filter.outputs, p, n + k + 1)
    carried = local(shape, work, Filter.carried, c, n)
    # Row 0 is a reading. Then come the state, the tracked old z and predicted z, and ζᵀ.
    # Column 0 is an innovation, the next n columns the new z and the last n the remainder.
    X = local(shape, work, Filter.X, 1 + n + tracked + c, 1 + 2 * n)
    units = local(shape, work, Filter.units, 1, c)
    zeta, shift = at(X, 1 + n + tracked, 0, c, 1 + 2 * n), at(mean, n, 0, tracked, c)
    assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
    assign(at(mean, 0, 0, n, c), view(record.means, 0, n, c))
    clear(carried)
    units[0, 0] = 1.0
    for j in range(n):
        for column in range(1, c):
            if mean[j, column] != 0:
                units[0, column] = np.sqrt(record.covariances[0, j * (n + 1)])
    cholesky(at(view(record.covariances, 0, n, n), 0, 0, n, n), noise, pivots, left)
    assign(view(record.covariances, 0, n, n), noise)
    clear(step)

    current, last_read = np.nan, _last_read(layout, unit, y)
    for i in range(first, end):
        if is_interrupted(shape, i):
            return INTERRUPTED, 0, 0.0
        row, entry = layout.order[i], i - first + 1
        h = -1.0 if i == first else layout.steps[i]
        if shape.varying and i > first:
            load(shape, system, stepper, row)
            assign(outputs, at(stepper.theta, n, 0, p, n + k + 1))
        if shape.varying or h != current:
            current = h
            status = discretise(shape, stepper, layout.leads, unit, h, step)
            if status != OK:
                return status, row * p, 0.0
            cholesky(at(step, 0, n, n, n), noise, pivots, left)
        predict_mean(shape, stepper, layout, i, i == first, step, mean, work)
        clear(X)
        carry(shape, stepper, step, view(record.covariances, entry - 1, n, n), at(X, 1, 1, n, n))
        assign(at(X, 1, 1 + n, n, n), noise)
        assign(at(zeta, 0, 1, c, n), carried)
        for j in range(min(n, tracked)):
            X[1 + n + j, 1 + j] = 1.0
        triangulate(X, np.int64(1), n)
        multiply(shift, at(X, 1 + n, 1 + n, tracked, n), at(zeta, 0, 1 + n, c, n).T)
        if i <= last_read:  # so that a forecast does not depend on its later rows
            _whiten(n, X, mean, units)
        if tracked > n:
            assign(at(X, 1 + 2 * n, 1 + n, n, n), at(X, 1, 1, n, n))
            for j in range(n):
                X[1 + 2 * n + j, 1 + j] = 1.0

        gains, residuals = view(record.gains, entry, p, n + 1), view(record.residuals, entry, p, c)
        back = view(links, entry, tracked, link_columns(shape))
        clear(gains)
        clear(residuals)
        clear(back)
        for o in range(p):
            if np.isnan(y[row, o]):
                continue
            residual(shape, outputs, o, layout.inputs, row, y[row, o], mean, v)
            sd = _read(shape, outputs, o, sigma[row if len(sigma) > 1 else 0, o], X, work)
            if sd == 0:
                if shape.d > 0 and least == 0:
                    return _RETRY, 0, 0.0
                if not abs(v[0, 0]) <= AGREEMENT * largest:
                    return CONTRADICTION, row * p + o, v[0, 0]
                continue
            gains[o, n] = 1.0 / sd**2
            if not 0 < gains[o, n] < np.inf:
                return OVERFLOW, row * p + o, 0.0
            add(at(gains, o, 0, 1, n), 1.0 / sd, at(X, 1, 0, n, 1).T)
            add_product(mean, 1.0 / sd, at(X, 1, 0, n + tracked, 1), v)
            add(v, -sd, at(zeta, 0, 0, c, 1).T)
            assign(at(residuals, o, 0, 1, c), v)
            assign(at(back, 0, 2 * n + c + o, tracked, 1), at(X, 1 + n, 0, tracked, 1))
        assign(carried, at(zeta, 0, 1, c, n))
        if len(whole):
            assign(view(whole, entry, n, c), mean)
            add_product(view(whole, entry, n, c), 1.0, at(X, 1, 1, n, n), carried.T)
        if i == end - 1:
            add_product(mean, 1.0, at(X, 1, 1, n + tracked, n), carried.T)
        for j in range(n):
            if not np.isfinite(mean[j, 0] + _spread(X, n, 1 + j)):
                return OVERFLOW, row * p, 0.0

        assign(view(record.means, entry, n, c), mean)
        assign(view(record.covariances, entry, n, n), at(X, 1, 1, n, n))
        record.slots[entry] = entry
        assign(view(record.moves, entry, n, n), step)
        assign(at(back, 0, 0, tracked, 2 * n), at(X, 1 + n, 1, tracked, 2 * n))
        assign(at(back, 0, 2 * n, tracked, c), shift)
    return OK, 0, 0.0


@inner
def root_filter(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    data: Data,
    record: Record,
    links: np.ndarray,
    whole: np.ndarray,
) -> tuple[int, int, float]:
    """Filter one unit into `record`, and unless `links` is empty, write the old z to it.

    With room for 2n rows, the predicted z follows, and has its factor L in place of E. Unless it
    is empty, `whole` receives each entry's mean with its part in ζ.

    Returns a status, the flat index in `y` of any failure, and the size of a contradiction. An
    exact reading that the earlier ones already imply is passed over.
    """
    largest, y = 0.0, data.y
    for o in range(shape.p):
        largest = max(largest, abs(stepper.theta[shape.n + o, shape.n + shape.k]))
        for i in range(layout.bounds[unit], layout.bounds[unit + 1]):
            if abs(y[layout.order[i], o]) > largest:
                largest = abs(y[layout.order[i], o])
    report = _RETRY, 0, 0.0
    for least in (0.0, largest**2 if largest**2 > 0 else 1.0):
        if report[0] == _RETRY:
            report = _run(
                shape, system, stepper, layout, unit, data, record, links, whole, largest, least
            )
    return report

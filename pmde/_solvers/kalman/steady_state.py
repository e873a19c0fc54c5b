"""What an endless series of doses leaves, Φ(age)·(I − Φ(interval))⁻¹·v, and its reverse pass.

v is what one dose leaves as it ends. Only the states that the dose reaches take part, so the others
need not be stable. A running infusion is the same with no series and no age.
"""

import numpy as np

from pmde._jit import apart, inline, inner
from pmde._jit.small import add, add_product, assign, clear, local, multiply
from pmde._jit.small import window as at
from pmde._solvers.kalman.scratch import Dosing
from pmde._solvers.kalman.steps import SETTLING, VANISHED, discretise, discretise_reverse
from pmde._solvers.kalman.system import ACCUMULATOR, OK, UNSTEADY, Shape
from pmde._solvers.kalman.taylor import Stepper


@inline
def _reach(shape: Shape, stepper: Stepper, channel: int, reach: np.ndarray) -> None:
    """Mark, in a column, the states that a channel drives at any remove."""
    n, theta, grown = shape.n, stepper.theta, True
    for i in range(n):
        reach[i, 0] = theta[i, n + channel] != 0
    while grown:
        grown = False
        for i in range(n):
            for j in range(n if not reach[i, 0] and stepper.roles[i] != ACCUMULATOR else 0):
                if reach[j, 0] and theta[i, j] != 0:
                    reach[i, 0], grown = 1.0, True


@inner
def _step(shape: Shape, stepper: Stepper, h: float, reach: np.ndarray, step: np.ndarray) -> int:
    """The step of length `h` among the states in `reach`."""
    clear(step)
    status = discretise(shape, stepper, reach, np.int64(0), h, step)
    for i in range(shape.n):
        if not reach[i, 0]:
            clear(at(step, i, 0, 1, step.shape[1]))
            clear(at(step, 0, i, shape.n, 1))
    return status


@inline
def _geometric(shape: Shape, A: np.ndarray, sums: np.ndarray, work: np.ndarray) -> bool:
    """Write I + A + A² + …, by doubling; returns whether that converges."""
    n = shape.n
    power, product = (
        local(shape, work, Dosing.power, n, n),
        local(shape, work, Dosing.product, n, n),
    )
    assign(power, A)
    clear(sums)
    for i in range(n):
        sums[i, i] = 1.0
    for _ in range(SETTLING):
        multiply(product, power, sums)
        add(sums, 1.0, product)
        multiply(product, power, power)
        assign(power, product)
        left = 0.0
        for i in range(n):
            for j in range(n):
                left += abs(power[i, j])
        if left < VANISHED:
            return True
    return False


@apart
def accumulate(
    shape: Shape,
    stepper: Stepper,
    channel: int,
    lengths: tuple[float, float, float],
    value: float,
    backward: bool,
    x: np.ndarray,
    work: np.ndarray,
) -> tuple[int, float, float, float]:
    """Add what is left to the column `x`, or going `backward`, take `x` as its gradient.

    `lengths` are the duration, the interval or 0, and the age. `value` is the rate, or with no
    duration the amount. Returns a status, and the gradients for the value, duration and age.
    """
    n, columns, (duration, interval, age) = shape.n, 2 * (shape.n + shape.k), lengths
    far, sums = local(shape, work, Dosing.far, n, columns), local(shape, work, Dosing.sums, n, n)
    reach, one = local(shape, work, Dosing.reach, n, 1), local(shape, work, Dosing.one, n, 1)
    series, left = local(shape, work, Dosing.series, n, 1), local(shape, work, Dosing.left, n, 1)
    A, B = at(far, 0, 0, n, n), at(stepper.theta, 0, n + channel, n, 1)
    _reach(shape, stepper, channel, reach)
    status = _step(shape, stepper, duration, reach, far)
    assign(one, at(far, 0, 2 * n + channel, n, 1) if duration > 0 else B)
    status = status or _step(shape, stepper, interval, reach, far)
    if not interval > 0:
        clear(A)
    if status != OK or not _geometric(shape, A, sums, work):
        return UNSTEADY, 0.0, 0.0, 0.0
    multiply(series, sums, one)
    status = _step(shape, stepper, age, reach, far)
    multiply(left, A, series)
    if not backward:
        add(at(x, 0, 0, n, 1), value, left)
        return status, 0.0, 0.0, 0.0

    gfar, gleft = (
        local(shape, work, Dosing.gfar, n, columns),
        local(shape, work, Dosing.gleft, n, 1),
    )
    gseries, gone = local(shape, work, Dosing.gseries, n, 1), local(shape, work, Dosing.gone, n, 1)
    gvalue, gduration, gage = 0.0, 0.0, 0.0
    for i in range(n):
        gleft[i, 0] = value * x[i, 0] * reach[i, 0]
        gvalue += x[i, 0] * left[i, 0]
        for j in range(n):
            gage += gleft[i, 0] * stepper.theta[i, j] * left[j, 0]
    multiply(gseries, A.T, gleft)
    multiply(gone, sums.T, gseries)
    for h in (age, interval):
        _step(shape, stepper, h, reach, far)
        clear(gfar)
        multiply(at(gfar, 0, 0, n, n), gleft, series.T)
        discretise_reverse(shape, stepper, n < 0, gfar)
        assign(gleft, gone)
    if not duration > 0:
        add(at(stepper.gtheta, 0, n + channel, n, 1), 1.0, gone)
        return OK, gvalue, 0.0, gage
    _step(shape, stepper, duration, reach, far)
    clear(gfar)
    assign(at(gfar, 0, 2 * n + channel, n, 1), gone)
    discretise_reverse(shape, stepper, n < 0, gfar)
    clear(left)
    add_product(left, 1.0, A, B)
    for i in range(n):
        gduration += gone[i, 0] * left[i, 0]
    return OK, gvalue, gduration, gage

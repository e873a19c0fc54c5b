"""The reverse pass of the square-root filter, for units whose variances fall too far for `adjoint`.

After a long gap, r and N are tiny differences of ordinary numbers, and a huge Q multiplies their
rounding errors. Here N is kept as SSᵀ, and the columns of S go back through the same recursion as
those of r. Their whitened form Lᵀ[r | S] comes from the filter's rotations with no subtraction, and
gives each row of [r | S] wherever that is the more precise.
"""

import numpy as np

from pmde._jit import inner
from pmde._jit.small import add, add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.record import Record, start_reverse
from pmde._solvers.kalman.root_filter import link_columns
from pmde._solvers.kalman.roots import back_substitute, choose_rows, triangulate
from pmde._solvers.kalman.scratch import Filter
from pmde._solvers.kalman.steps import discretise, discretise_reverse
from pmde._solvers.kalman.system import Coefficients, Density, Layout, Shape, drive, extent
from pmde._solvers.kalman.taylor import Stepper, load, unload


@inner
def _add_moment(out: np.ndarray, scale: float, a: np.ndarray, b: np.ndarray, c: int) -> None:
    """Add the products of the first `c` columns of `a` and `b`, less those of the others."""
    rest = a.shape[1] - c
    add_product(out, scale, at(a, 0, 0, len(a), c), at(b, 0, 0, len(b), c).T)
    add_product(out, -scale, at(a, 0, c, len(a), rest), at(b, 0, c, len(b), rest).T)


@inner
def _squares(a: np.ndarray, row: int, first: int, end: int) -> float:
    total = 0.0
    for column in range(first, end):
        total += a[row, column] ** 2
    return total


@inner
def _smooth(
    shape: Shape, record: Record, entry: int, whitened: np.ndarray, z: np.ndarray, out: np.ndarray
) -> None:
    """Write the state's posterior mean from that of `z`, and beside it PS."""
    n, c, L = shape.n, shape.d + 1, view(record.covariances, entry, shape.n, shape.n)
    multiply(out, L, whitened)
    assign(at(out, 0, 0, n, c), view(record.means, entry, n, c))
    add_product(at(out, 0, 0, n, c), 1.0, L, z)


@inner
def root_adjoint(
    shape: Shape,
    system: Coefficients,
    stepper: Stepper,
    layout: Layout,
    unit: int,
    sigma: np.ndarray,
    record: Record,
    links: np.ndarray,
    innovations: np.ndarray,
    out: Density,
) -> None:
    """Do the work of `adjoint`, from links that track both the old and the predicted z.

    `innovations` is work space, p × (1 + d + 2n + p).
    """
    n, p, k, c, work = shape.n, shape.p, shape.k, shape.d + 1, record.work
    gy, gsigma, precision = out.gy, out.gsigma, out.precision
    # The columns: c for the mean, 2n for the factor, and one for each reading of the current row.
    m = c + 2 * n + p
    both = local(shape, work, Filter.both, 2 * n, m)
    moved = local(shape, work, Filter.moved, 2 * n, m)
    whitened, R = at(both, 0, 0, n, m), at(both, n, 0, n, m)
    smoothed = local(shape, work, Filter.smoothed, n, m)
    z = local(shape, work, Filter.z, n, c)
    later = local(shape, work, Filter.later, n, c)
    u = local(shape, work, Filter.u, 1, m)
    push = local(shape, work, Filter.push, 2 * k, 1)
    gstep = local(shape, work, Filter.gstep, n, 2 * (n + k))
    step = local(shape, work, Filter.step, n, 2 * (n + k))
    scales = local(shape, work, Filter.scales, 1, n)
    chosen = local(shape, work, Filter.chosen, 1, n)
    factor = local(shape, work, Filter.factor, 2 * n, 2 * n + p)
    outputs, goutputs = at(stepper.theta, n, 0, p, n), at(stepper.gtheta, n, 0, p, n + k + 1)
    clear(both)
    clear(z)
    clear(gstep)
    clear(scales)

    first, last = layout.bounds[unit], layout.bounds[unit + 1] - 1
    for i in range(last, first - 1, -1):
        if is_interrupted(shape, i):
            return
        row, entry = layout.order[i], i - first + 1
        if shape.varying:
            load(shape, system, stepper, row)
        gains, residuals = view(record.gains, entry, p, n + 1), view(record.residuals, entry, p, c)
        back, A = view(links, entry, 2 * n, link_columns(shape)), view(record.moves, entry, n, n)
        _smooth(shape, record, entry, whitened, z, smoothed)
        clear(innovations)
        for o in range(p):
            if gains[o, n] != 0:
                root = np.sqrt(gains[o, n])
                add(at(innovations, o, 0, 1, c), root, at(residuals, o, 0, 1, c))
                innovations[o, m - p + o] = 1.0
                add(at(smoothed, 0, m - p + o, n, 1), 1.0 / root, at(gains, o, 0, 1, n).T)

        for o in range(p - 1, -1, -1):
            size = np.sqrt(gains[o, n])
            clear(u)
            add(u, size, at(innovations, o, 0, 1, m))
            add_product(u, -1.0, at(gains, o, 0, 1, n), R)
            add_product(R, 1.0, at(outputs, o, 0, 1, n).T, u)
            for j in range(n):
                size += abs(gains[o, j]) * scales[0, j]
            for j in range(n):
                scales[0, j] += abs(outputs[o, j]) * size
            _add_moment(
                at(goutputs, o, 0, 1, n), 1.0, at(u, 0, 0, 1, m), at(smoothed, 0, 0, n, m), c
            )
            for j in range(k):
                goutputs[o, n + j] += u[0, 0] * layout.inputs[row, j]
            goutputs[o, n + k] += u[0, 0]
            proper = _squares(u, 0, c, m)
            diagonal, own = proper - _squares(u, 0, 1, c), row if len(sigma) > 1 else 0
            gy[row, o] = -u[0, 0]
            if gains[o, n] != 0:
                gsigma[own, o] += sigma[own, o] * (u[0, 0] ** 2 - diagonal)
            if len(precision):
                precision[row, o] = diagonal if diagonal > 1e-12 * proper else 0.0

        multiply(moved, at(back, 0, 0, 2 * n, n), whitened)
        add_product(moved, 1.0, at(back, 0, 2 * n + c, 2 * n, p), innovations)
        assign(whitened, moved)
        predicted = at(back, n, n, n, n)
        choose_rows(predicted, scales, chosen)
        back_substitute(predicted, chosen, at(moved, n, 0, n, m), R)
        assign(later, z)
        multiply(z, at(back, 0, 0, n, n), later)
        add_product(z, 1.0, at(back, 0, 2 * n, n, c), record.flat)

        _smooth(shape, record, entry - 1, whitened, z, smoothed)
        for b in range(shape.blocks):
            lo, w = extent(shape, stepper.blocks, b)
            part = at(R, lo, 0, w, m)
            _add_moment(at(gstep, lo, lo, w, w), 1.0, part, at(smoothed, lo, 0, w, m), c)
            _add_moment(at(gstep, lo, n + lo, w, w), 0.5, part, part, c)
        drive(shape, layout, i, i == first, push)
        add_product(at(gstep, 0, 2 * n, n, 2 * k), 1.0, at(R, 0, 0, n, 1), push.T)
        if shape.varying or i <= first + 1 or layout.steps[i - 1] != layout.steps[i]:
            if i > first:  # for its tape; the opening step still has its own
                discretise(shape, stepper, layout.leads, unit, layout.steps[i], step)
            discretise_reverse(shape, stepper, i == first, gstep)
            clear(gstep)
        if shape.varying and i > first:
            unload(shape, system, stepper, row, out.gvalues)

        clear(scales)
        for j in range(n):
            size = np.sqrt(_squares(both, n + j, c, m))
            for earlier in range(n):
                scales[0, earlier] += abs(A[j, earlier]) * size
        assign(at(moved, 0, 0, n, m), R)
        multiply(R, A.T, at(moved, 0, 0, n, m))
        assign(factor, at(both, 0, c, 2 * n, 2 * n + p))
        triangulate(factor, np.int64(0), 2 * n)
        assign(at(both, 0, c, 2 * n, 2 * n + p), factor)

    gP = local(shape, work, Filter.gP, n, n)
    clear(gP)
    _add_moment(at(gP, 0, 0, n, n), 0.5, R, R, c)
    start_reverse(shape, stepper, R, gP)

"""The prior times a Gaussian *site* for each reading, exp(g·(f − c) − ½w·(f − c)²).

A site's precision w may be zero or negative, so no pseudo-observation stands for it. Instead the
standard normals z behind x = Ax + Lz + b are integrated out from the last row to the first. That
is a block Cholesky factorisation: it succeeds exactly if the product has a finite integral, and a
diffuse state is a z with no prior.

The later sites give x the density exp(hᵀx − ½xᵀJx). Given the row before, a = Ax + b is known, z
is N(k − Ka, VᵀV), and those sites give a the density exp(h̃ᵀa − ½aᵀJ̃a). Every mean has a second
column, which is the response to the linear term `pull` alone.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import apart, inline, inner, kernel
from pmde._jit.small import add, add_product, assign, clear, local, multiply, rescale, view
from pmde._jit.small import window as at
from pmde._solvers.chain.factor import back_substitute, cholesky, choose_rows
from pmde._solvers.chain.interrupts import is_interrupted, was_interrupted
from pmde._solvers.chain.observability import is_pinned
from pmde._solvers.chain.system import FIRST, FLAT, Shape, collect, theta_columns, unpack

SINGULAR = 1e-13  # a pivot below this share of its terms is rounding error
CONFOUNDED = 1e12  # variances inflated this much by their correlations have four digits left
VAGUE = 1e4  # the ratio of a step's variance to what the sites leave, from which I − LK cancels


class Sites(NamedTuple):
    """The kernel's arrays with one row for each row of the data, and its work space."""

    moves: np.ndarray
    inputs: np.ndarray
    c: np.ndarray
    g: np.ndarray
    w: np.ndarray
    pull: np.ndarray
    trail: np.ndarray  # [J̃ | K | V | k | h̃ | T]
    theta: np.ndarray
    work: np.ndarray


@inline
def _level(shape: Shape, sites: Sites, row: int, o: int) -> float:
    """An output's value when the state is zero."""
    n, k = shape.n, shape.k
    level = sites.theta[n + o, n + k]
    for j in range(k):
        level += sites.theta[n + o, n + j] * sites.inputs[row, j]
    return level


@inline
def _inverse_root(shape: Shape, M: np.ndarray, V: np.ndarray) -> float:
    """Write V with VᵀV = M⁻¹, and return its determinant; 0 unless M is positive definite."""
    n, determinant = shape.n, 1.0
    clear(at(V, 0, 0, n, n))
    for j in range(n):
        pivot = M[j, j]
        for column in range(j):
            pivot -= M[j, column] ** 2
        if not pivot > SINGULAR * abs(M[j, j]):
            return 0.0
        V[j, j] = 1.0 / np.sqrt(pivot)
        determinant *= V[j, j]
        for i in range(j + 1, n):
            for column in range(j):
                M[i, j] -= M[i, column] * M[j, column]
            M[i, j] *= V[j, j]
        for column in range(j):
            for between in range(column, j):
                V[j, column] -= V[j, j] * M[j, between] * V[between, column]
    return determinant


@inline
def _is_confounded(n: int, M: np.ndarray, V: np.ndarray) -> bool:
    """Whether VᵀV = M⁻¹ has lost its digits, which can happen though no one pivot is small."""
    inflation = 0.0
    for i in range(n):
        for j in range(i + 1):
            inflation += abs(M[j, j]) * V[i, j] ** 2
    return inflation > CONFOUNDED


@apart
def _refine(shape: Shape, sites: Sites, row: int, proper: np.ndarray, opening: bool) -> None:
    """Restore the digits of a row's trail after a step whose noise swamps the sites.

    K, T, J̃ and h̃ are then small differences. But their products with L are not: with P =
    `proper`, KL = I − M⁻¹P, TL = LM⁻¹P, LᵀJ̃ = PK and Lᵀh̃ = Pk.

    Row 7 of `work` holds the roots of J's diagonal.
    """
    n, work = shape.n, sites.work
    kept = view(sites.trail, row, n, 4 * n + 4)
    L = at(view(sites.moves, row, n, 2 * n + 1), 0, n, n, n)
    after, K, V = at(kept, 0, 0, n, n), at(kept, 0, n, n, n), at(kept, 0, 2 * n, n, n)
    chosen, inverse = view(work, 8, 1, n), view(work, 9, n, n)
    whitened = at(view(work, 10, n, n + 2), 0, 0, n, n + 2)
    choose_rows(L, view(work, 7, 1, n), chosen)
    multiply(inverse, V.T, V)
    for j in range(n if opening else 0):
        rescale(at(inverse, j, 0, 1, n), proper[j])
    multiply(at(whitened, 0, 0, n, n), inverse, L.T)
    back_substitute(L, chosen, whitened, at(kept, 0, 3 * n + 4, n, n).T)
    for i in range(n):
        for j in range(n):
            whitened[i, j] = (i == j) - inverse[i, j]
    back_substitute(L, chosen, whitened, K.T)
    assign(at(whitened, 0, 0, n, n), K)
    assign(at(whitened, 0, n, n, 2), at(kept, 0, 3 * n, n, 2))
    for j in range(n if opening else 0):
        rescale(at(whitened, j, 0, 1, n + 2), proper[j])
    back_substitute(L, chosen, at(whitened, 0, n, n, 2), at(kept, 0, 3 * n + 2, n, 2))
    back_substitute(L, chosen, whitened, after.T)  # the columns, which the rows then need
    back_substitute(L, chosen, whitened, after)


@inner
def _eliminate(shape: Shape, sites: Sites, rows: np.ndarray, proper: np.ndarray) -> float:
    """Write one unit's trail, and return the log determinant of all its V; −inf on failure.

    `proper` is 0 for a state that starts diffuse, and else 1.
    """
    n, work = shape.n, sites.work
    J, h = local(shape, work, 0, n, n), local(shape, work, 1, n, 2)
    JL, M = local(shape, work, 2, n, n + 2), local(shape, work, 3, n, n)
    part, kept = local(shape, work, 5, n, n + 2), local(shape, work, 6, n, 4 * n + 4)
    T = at(kept, 0, 3 * n + 4, n, n)
    after, K, V = at(kept, 0, 0, n, n), at(kept, 0, n, n, n), at(kept, 0, 2 * n, n, n)
    clear(J)
    clear(h)
    logs, product = 0.0, 1.0
    for position in range(len(rows) - 1, -1, -1):
        row = rows[position]
        if is_interrupted(shape, row):
            return -np.inf
        move = view(sites.moves, row, n, 2 * n + 1)
        A, L = at(move, 0, 0, n, n), at(move, 0, n, n, n)
        for o in range(shape.p):
            C, w = at(sites.theta, n + o, 0, 1, n), sites.w[row, o]
            add_product(J, w, C.T, C)
            linear = sites.g[row, o] + w * (sites.c[row, o] - _level(shape, sites, row, o))
            add(at(h, 0, 0, n, 1), linear, C.T)
            add(at(h, 0, 1, n, 1), sites.pull[row, o] if len(sites.pull) else 0.0, C.T)

        multiply(at(JL, 0, 0, n, n), L.T, J)
        multiply(at(JL, 0, n, n, 2), L.T, h)
        multiply(M, at(JL, 0, 0, n, n), L)
        vague = False
        for j in range(n):
            vague |= M[j, j] > VAGUE
            M[j, j] += 1.0 if position else proper[j]
        determinant = _inverse_root(shape, M, V)
        if not determinant > 0 or (shape.d > 0 and position == 0 and _is_confounded(n, M, V)):
            return -np.inf
        if not 1e-100 < product < 1e100:
            logs, product = logs + np.log(product), 1.0
        product *= determinant
        multiply(part, V, JL)
        multiply(K, V.T, at(part, 0, 0, n, n))
        multiply(at(kept, 0, 3 * n, n, 2), V.T, at(part, 0, n, n, 2))

        # J̃ = TᵀJT + KᵀK for T = I − LK. Unlike JT, this form forgives the rounding of K.
        clear(T)
        add_product(T, -1.0, L, K)
        assign(at(part, 0, 0, n, n), K)
        for j in range(n):
            T[j, j] += 1.0
            for column in range(0 if position else n):
                part[j, column] *= proper[j]
        multiply(M, J, T)
        multiply(after, T.T, M)
        add_product(after, 1.0, K.T, at(part, 0, 0, n, n))
        multiply(at(kept, 0, 3 * n + 2, n, 2), T.T, h)
        assign(view(sites.trail, row, n, 4 * n + 4), kept)
        if vague:
            for j in range(n):
                work[7, j] = np.sqrt(abs(J[j, j]))
            _refine(shape, sites, row, proper, position == 0)
            assign(kept, view(sites.trail, row, n, 4 * n + 4))

        add_product(at(kept, 0, 3 * n + 2, n, 1), -1.0, after, at(move, 0, 2 * n, n, 1))
        multiply(h, A.T, at(kept, 0, 3 * n + 2, n, 2))
        multiply(M, after, A)
        multiply(J, A.T, M)
        for i in range(n):
            for j in range(i):
                J[j, i] = J[i, j]
    return logs + np.log(product)


@inner
def _substitute(
    shape: Shape,
    sites: Sites,
    rows: np.ndarray,
    proper: np.ndarray,
    weight: float,
    out: tuple[np.ndarray, ...],
) -> float:
    """Write one unit's results, and return the exponent of its integrand at the mean."""
    n, k, work = shape.n, shape.k, sites.work
    mean, variance, moments, gtheta, gmoves, response = out
    x, before = local(shape, work, 0, n, 2), local(shape, work, 1, n, 2)
    a, z, r = local(shape, work, 2, n, 2), local(shape, work, 3, n, 2), local(shape, work, 4, n, 2)
    P, AP = local(shape, work, 5, n, n), local(shape, work, 6, n, n)
    ahead = local(shape, work, 7, n, n)
    part, f = local(shape, work, 9, n, n), local(shape, work, 10, 1, 2)
    CP, left = local(shape, work, 11, 1, n), local(shape, work, 12, 1, n)
    clear(x)
    clear(P)
    exponent = 0.0
    for position in range(len(rows)):
        row = rows[position]
        if is_interrupted(shape, row):
            return -np.inf
        move, kept = view(sites.moves, row, n, 2 * n + 1), view(sites.trail, row, n, 4 * n + 4)
        A, L = at(move, 0, 0, n, n), at(move, 0, n, n, n)
        after, K, V = at(kept, 0, 0, n, n), at(kept, 0, n, n, n), at(kept, 0, 2 * n, n, n)
        T = at(kept, 0, 3 * n + 4, n, n)
        assign(before, x)
        multiply(a, A, before)
        add(at(a, 0, 0, n, 1), 1.0, at(move, 0, 2 * n, n, 1))
        assign(z, at(kept, 0, 3 * n, n, 2))
        add_product(z, -1.0, K, a)
        multiply(x, T, a)
        add_product(x, 1.0, L, at(kept, 0, 3 * n, n, 2))
        for j in range(n):
            exponent -= 0.5 * (1.0 if position else proper[j]) * z[j, 0] ** 2

        if len(variance):
            multiply(AP, A, P)
            multiply(ahead, AP, A.T)
            multiply(part, T, ahead)
            multiply(P, part, T.T)
            multiply(part, L, V.T)
            add_product(P, 1.0, part, part.T)
        if len(moments):
            state = view(moments, row, n, 1 + n)
            assign(at(state, 0, 0, n, 1), x)
            cholesky(P, part, CP, left)
            assign(at(state, 0, 1, n, n), part)

        for o in range(shape.p):
            C, w = at(sites.theta, n + o, 0, 1, n), sites.w[row, o]
            multiply(f, C, x)
            mean[row, o] = f[0, 0] + _level(shape, sites, row, o)
            gap = mean[row, o] - sites.c[row, o]
            exponent += gap * (sites.g[row, o] - 0.5 * w * gap)
            if len(variance):
                multiply(CP, C, P)
                variance[row, o] = 0.0
                add_product(at(variance, row, o, 1, 1), 1.0, CP, C.T)
            if len(gmoves):
                response[row, o], slope = f[0, 1], sites.g[row, o] - w * gap
                both = weight * slope + sites.pull[row, o] - w * f[0, 1]
                gC = at(gtheta, n + o, 0, 1, n)
                add(gC, both, at(x, 0, 0, n, 1).T)
                add(gC, slope, at(x, 0, 1, n, 1).T)
                add(gC, -weight * w, CP)
                for j in range(k):
                    gtheta[n + o, n + j] += both * sites.inputs[row, j]
                gtheta[n + o, n + k] += both

        if len(gmoves):
            # r is the gradient for a. Its columns are swapped, to pair each with the other's mean.
            assign(r, at(kept, 0, 3 * n + 2, n, 2))
            add_product(r, -1.0, after, a)
            for j in range(n):
                r[j, 0], r[j, 1] = weight * r[j, 0] + r[j, 1], r[j, 0]
            gmove = view(gmoves, row, n, 2 * n + 1)
            gA, gL = at(gmove, 0, 0, n, n), at(gmove, 0, n, n, n)
            multiply(gA, r, before.T)
            add_product(gA, -weight, after, AP)
            multiply(gL, r, z.T)
            multiply(part, ahead, K.T)
            add_product(gL, weight, after, part)
            add(gL, -weight, K.T)
            assign(at(gmove, 0, 2 * n, n, 1), r)
    return exponent


@inner
def _path(
    shape: Shape, sites: Sites, rows: np.ndarray, normals: np.ndarray, out: np.ndarray
) -> None:
    """Turn n standard normals for each row into one joint draw of a unit's states."""
    n, work = shape.n, sites.work
    x, a, z = local(shape, work, 0, n, 1), local(shape, work, 1, n, 1), local(shape, work, 2, n, 1)
    clear(x)
    for row in rows:
        move, kept = view(sites.moves, row, n, 2 * n + 1), view(sites.trail, row, n, 4 * n + 4)
        assign(a, at(move, 0, 2 * n, n, 1))
        add_product(a, 1.0, at(move, 0, 0, n, n), x)
        assign(z, at(kept, 0, 3 * n, n, 1))
        add_product(z, 1.0, at(kept, 0, 2 * n, n, n).T, view(normals, row, n, 1))
        multiply(x, at(kept, 0, 3 * n + 4, n, n), a)
        add_product(x, 1.0, at(move, 0, n, n, n), z)
        assign(view(out, row, n, 1), x)


@kernel("f2 i1 i2 i1 i1 f2 f2 f2 f2 f2 i1 f3 f1 f2 f1")
def tilt(
    shape: Shape,
    values: np.ndarray,
    slots: np.ndarray,
    blocks: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    inputs: np.ndarray,
    moves: np.ndarray,
    c: np.ndarray,
    g: np.ndarray,
    w: np.ndarray,
    wanted: np.ndarray,
    normals: np.ndarray,
    weight: np.ndarray,
    pull: np.ndarray,
    steps: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Integrate the sites c, g and w, each (rows, p), against the prior that `moves` describes.

    `wanted` holds two flags, for `variance` and for `moments`, which needs both. `normals` is
    (draws, rows, n). Unless `pull` is empty, the last three results are for the objective
    ``weight[0]`` × the log integral + `pull`·`mean`, and `variance` must be wanted.

    Returns
    -------
    total
        The log integral. If there is none it is −inf, the paths are NaN and all else is 0.
    mean, variance
        Of the outputs, (rows, p).
    moments
        (rows, n·(1 + n)): each state's mean, then a factor of its covariance.
    paths
        (draws, rows, n).
    gvalues, gmoves, response
        The gradients for the outputs' coefficients and for `moves`; the covariance times `pull`.
    """
    n, p, rows = shape.n + 0, shape.p + 0, len(order)
    if len(c) != rows or len(g) != rows or len(w) != rows or len(moves) != rows:
        raise ValueError("X and y differ in length. Set them together.")
    theta, work = np.empty((n + p, theta_columns(shape))), np.empty((13, n * (4 * n + 4)))
    sites = Sites(moves, inputs, c, g, w, pull, np.empty((rows, n * (4 * n + 4))), theta, work)
    mean, variance = np.zeros((rows, p)), np.zeros((rows * wanted[0], p))
    moments, paths = np.zeros((rows * wanted[1], n * (1 + n))), np.empty(normals.shape)
    gmoves, response = np.zeros((len(pull), n * (2 * n + 1))), np.zeros((len(pull), p))
    gvalues, gtheta, proper = np.zeros(values.shape), np.zeros(theta.shape), np.ones(n)
    for b in range(len(blocks)):
        for j in range(blocks[b, FLAT]):
            proper[blocks[b, FIRST] + j] = 0.0

    total, out = 0.0, (mean, variance, moments, gtheta, gmoves, response)
    for unit in range(len(bounds) - 1):
        own, coefficients = order[bounds[unit] : bounds[unit + 1]], min(unit, len(values) - 1)
        if len(own) == 0:
            continue
        unpack(values, slots, coefficients, theta)
        gaps, maps = steps[bounds[unit] : bounds[unit + 1]], (moves, own, 2 * n + 1)
        if shape.d > 0 and not is_pinned(shape, theta, blocks, gaps, maps, (w, own, 0.0), work):
            total = -np.inf
            break
        total += _eliminate(shape, sites, own, proper) + 0.5 * shape.d * np.log(2 * np.pi)
        if not np.isfinite(total):
            break
        total += _substitute(shape, sites, own, proper, weight[0], out)
        collect(gtheta, slots, coefficients, gvalues)
        for draw in range(len(normals)):
            _path(shape, sites, own, normals[draw], paths[draw])
    if was_interrupted(shape, len(order)) or not np.isfinite(total):
        total, paths = -np.inf, np.full(normals.shape, np.nan)
        mean, variance = np.zeros(mean.shape), np.zeros(variance.shape)
        gvalues, gmoves = np.zeros(values.shape), np.zeros(gmoves.shape)
        moments, response = np.zeros(moments.shape), np.zeros(response.shape)
    return np.full(1, total), mean, variance, moments, paths, gvalues, gmoves, response

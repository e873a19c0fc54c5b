"""The integral of the prior times pseudo-readings, with its moments, draws and gradients."""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, inner, returned
from pmde._jit.small import add, add_product, assign, clear, local, multiply, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.information import WORK_ROWS, Tables, Work, eliminate, level
from pmde._solvers.kalman.interrupts import is_interrupted, was_interrupted
from pmde._solvers.kalman.observability import pinned_from
from pmde._solvers.kalman.roots import cholesky
from pmde._solvers.kalman.scratch import STEP_ROWS
from pmde._solvers.kalman.system import (
    DIFFUSE,
    Coefficients,
    Layout,
    Shape,
    collect,
    set_of,
    theta_columns,
    unpack,
)


class Parabolas(NamedTuple):
    """The pseudo-readings."""

    c: Annotated[Floats, "read, p"]
    g: Annotated[Floats, "read, p"]
    w: Annotated[Floats, "read, p"]


class Objective(NamedTuple):
    """`weight` × the log integral + `pull`·`mean`, to differentiate; none if `pull` is empty."""

    weight: Annotated[Floats, "1"]
    pull: Annotated[Floats, "pulled = rows | 0, p"]


class Integral(NamedTuple):
    """The results of `integrate`. If there is no integral, the paths are NaN and the moments 0."""

    total: Annotated[Floats, "1"]  # its logarithm, or −inf
    parts: Annotated[Floats, "units"]  # each unit's share of that
    mean: Annotated[Floats, "rows, p"]  # of the outputs
    variance: Annotated[Floats, "rows | 0, p"]
    moments: Annotated[Floats, "rows | 0, n * (1 + n)"]  # a mean and a factor, for each state
    paths: Annotated[Floats, "draws, steps, n"]
    gvalues: Annotated[Floats, "sets, entries"]  # through the outputs alone
    gmoves: Annotated[Floats, "pulled, n * (2 * n + 1)"]
    response: Annotated[Floats, "pulled, p"]  # the covariance times `pull`


@inner
def _substitute(
    shape: Shape,
    system: Coefficients,
    tables: Tables,
    rows: np.ndarray,
    proper: np.ndarray,
    weight: float,
    gtheta: np.ndarray,
    out: Integral,
) -> float:
    """Write one unit's results, and return the exponent of its integrand at the mean."""
    n, k, work = shape.n, shape.k, tables.work
    mean, variance, moments = out.mean, out.variance, out.moments
    gmoves, response = out.gmoves, out.response
    x = local(shape, work, Work.x, n, 2)
    before = local(shape, work, Work.before, n, 2)
    a = local(shape, work, Work.a, n, 2)
    z = local(shape, work, Work.z, n, 2)
    r = local(shape, work, Work.r, n, 2)
    P = local(shape, work, Work.P, n, n)
    AP = local(shape, work, Work.AP, n, n)
    ahead = local(shape, work, Work.ahead, n, n)
    part = local(shape, work, Work.part, n, n)
    f = local(shape, work, Work.f, 1, 2)
    CP = local(shape, work, Work.CP, 1, n)
    left = local(shape, work, Work.left, 1, n)
    clear(x)
    clear(P)
    exponent = 0.0
    for position in range(len(rows)):
        row = rows[position]
        if is_interrupted(shape, row):
            return -np.inf
        if shape.varying:
            unpack(system, row, tables.theta)
        move, kept = view(tables.moves, row, n, 2 * n + 1), view(tables.links, row, n, 4 * n + 4)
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
            C, w = at(tables.theta, n + o, 0, 1, n), tables.w[row, o]
            multiply(f, C, x)
            mean[row, o] = f[0, 0] + level(shape, tables, row, o)
            gap = mean[row, o] - tables.c[row, o]
            exponent += gap * (tables.g[row, o] - 0.5 * w * gap)
            if len(variance):
                multiply(CP, C, P)
                variance[row, o] = 0.0
                add_product(at(variance, row, o, 1, 1), 1.0, CP, C.T)
            if len(gmoves):
                response[row, o], slope = f[0, 1], tables.g[row, o] - w * gap
                both = weight * slope + tables.pull[row, o] - w * f[0, 1]
                gC = at(gtheta, n + o, 0, 1, n)
                add(gC, both, at(x, 0, 0, n, 1).T)
                add(gC, slope, at(x, 0, 1, n, 1).T)
                add(gC, -weight * w, CP)
                for j in range(k):
                    gtheta[n + o, n + j] += both * tables.inputs[row, j]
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
            if shape.varying:
                collect(system, row, gtheta, out.gvalues)
    return exponent


@inner
def _path(
    shape: Shape, tables: Tables, rows: np.ndarray, normals: np.ndarray, out: np.ndarray
) -> None:
    """Turn n standard normals for each row into one joint draw of a unit's states."""
    n, work = shape.n, tables.work
    x = local(shape, work, Work.x, n, 1)
    a = local(shape, work, Work.a, n, 1)
    z = local(shape, work, Work.z, n, 1)
    clear(x)
    for row in rows:
        move, kept = view(tables.moves, row, n, 2 * n + 1), view(tables.links, row, n, 4 * n + 4)
        assign(a, at(move, 0, 2 * n, n, 1))
        add_product(a, 1.0, at(move, 0, 0, n, n), x)
        assign(z, at(kept, 0, 3 * n, n, 1))
        add_product(z, 1.0, at(kept, 0, 2 * n, n, n).T, view(normals, row, n, 1))
        multiply(x, at(kept, 0, 3 * n + 4, n, n), a)
        add_product(x, 1.0, at(move, 0, n, n, n), z)
        assign(view(out, row, n, 1), x)


@Compiled
def integrate(
    shape: Shape,
    system: Coefficients,
    layout: Layout,
    moves: Annotated[Floats, "moved, n * (2 * n + 1)"],
    parabolas: Parabolas,
    wanted: Annotated[Ints, "2"],
    normals: Annotated[Floats, "draws, steps = rows | 0, n"],
    objective: Objective,
) -> Integral:
    """Integrate the pseudo-readings against the prior that the `moves` of `transitions` describe.

    `wanted` flags `variance`, which the gradients need, and `moments`, which needs both.
    """
    n, p, rows, bounds = shape.n + 0, shape.p + 0, len(layout.order), layout.bounds
    (c, g, w), (weight, pull) = parabolas, objective
    if len(c) != rows or len(g) != rows or len(w) != rows or len(moves) != rows:
        raise ValueError("X and y differ in length. Set them together.")
    theta, links = np.empty((n + p, theta_columns(shape))), np.empty((rows, n * (4 * n + 4)))
    work, spare = np.empty((WORK_ROWS, links.shape[1])), np.empty((STEP_ROWS, n * n))
    tables = Tables(moves, layout.inputs, c, g, w, pull, links, theta, work)
    total, parts = np.zeros(1), np.zeros(len(bounds) - 1)
    mean, variance = np.zeros((rows, p)), np.zeros((rows * wanted[0], p))
    moments, paths = np.zeros((rows * wanted[1], n * (1 + n))), np.empty(normals.shape)
    gmoves, response = np.zeros((len(pull), n * (2 * n + 1))), np.zeros((len(pull), p))
    gvalues, gtheta, proper = np.zeros(system.values.shape), np.zeros(theta.shape), np.ones(n)
    out = Integral(total, parts, mean, variance, moments, paths, gvalues, gmoves, response)
    for j in range(n):
        proper[j] = system.roles[j] != DIFFUSE

    for unit in range(len(bounds) - 1):
        span = slice(bounds[unit], bounds[unit + 1])
        own, steps = layout.order[span], layout.steps[span]
        if len(own) == 0:
            continue
        index, maps, read = (
            set_of(shape, system, layout, unit),
            (moves, own, 2 * n + 1),
            (w, own, 0.0),
        )
        unpack(system, index, theta)
        parts[unit] = -np.inf
        if shape.d == 0 or pinned_from(shape, system, theta, steps, maps, read, spare) < len(own):
            parts[unit] = eliminate(shape, system, tables, own, proper)
        if not np.isfinite(parts[unit]):
            total[0] = -np.inf
            break
        parts[unit] += 0.5 * shape.d * np.log(2 * np.pi)
        parts[unit] += _substitute(shape, system, tables, own, proper, weight[0], gtheta, out)
        total[0] += parts[unit]
        collect(system, index, gtheta, gvalues)
        for draw in range(len(normals)):
            _path(shape, tables, own, normals[draw], paths[draw])
    if np.isfinite(total[0]) and not was_interrupted(shape, rows):
        return returned(out)
    total[0], paths = -np.inf, np.full(normals.shape, np.nan)
    mean, variance = np.zeros(mean.shape), np.zeros(variance.shape)
    gvalues, gmoves = np.zeros(gvalues.shape), np.zeros(gmoves.shape)
    moments, response = np.zeros(moments.shape), np.zeros(response.shape)
    return returned(
        Integral(total, parts, mean, variance, moments, paths, gvalues, gmoves, response)
    )

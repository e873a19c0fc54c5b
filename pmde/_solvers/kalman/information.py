"""The prior times a *pseudo-reading* for each output, exp(g·(f − c) − ½w·(f − c)²).

Its precision w may be zero or negative, so no reading with a variance stands for it. Instead the
standard normals z behind x = Ax + Lz + b are integrated out from the last row to the first, which
is the backward information filter. It is a block Cholesky factorisation: it succeeds exactly if the
product has a finite integral, and a diffuse state is a z with no prior.

The later rows give x the density exp(hᵀx − ½xᵀJx). Given the row before, a = Ax + b is known, z is
N(k − Ka, VᵀV), and those rows give a the density exp(h̃ᵀa − ½aᵀJ̃a). Every mean has a second column,
which is the response to the linear term `pull` alone.
"""

from enum import auto
from typing import NamedTuple

import numpy as np

from pmde._jit import Workspace, apart, inline, inner
from pmde._jit.small import add, add_product, assign, clear, local, multiply, rescale, view
from pmde._jit.small import window as at
from pmde._solvers.kalman.interrupts import is_interrupted
from pmde._solvers.kalman.roots import back_substitute, choose_rows
from pmde._solvers.kalman.system import Coefficients, Shape, unpack

SINGULAR = 1e-13  # a pivot below this share of its terms is rounding error
CONFOUNDED = 1e12  # variances inflated this much by their correlations have four digits left
VAGUE = 1e4  # the ratio of a step's variance to what the readings leave, from which I − LK cancels


class Work(Workspace):
    """The scratch matrices here."""

    # Eliminating
    J = auto()
    h = auto()
    JL = auto()
    M = auto()
    part = auto()
    kept = auto()
    scales = auto()
    chosen = auto()
    inverse = auto()
    whitened = auto()
    # Substituting
    x = auto()
    before = auto()
    a = auto()
    z = auto()
    r = auto()
    P = auto()
    AP = auto()
    ahead = auto()
    f = auto()
    CP = auto()
    left = auto()


WORK_ROWS = len(Work)


class Tables(NamedTuple):
    """The arrays with one row for each row of the data, the coefficients, and work space."""

    moves: np.ndarray
    inputs: np.ndarray
    c: np.ndarray
    g: np.ndarray
    w: np.ndarray
    pull: np.ndarray
    links: np.ndarray  # [J̃ | K | V | k | h̃ | T]
    theta: np.ndarray
    work: np.ndarray


@inline
def level(shape: Shape, tables: Tables, row: int, o: int) -> float:
    """An output's value when the state is zero."""
    n, k = shape.n, shape.k
    total = tables.theta[n + o, n + k]
    for j in range(k):
        total += tables.theta[n + o, n + j] * tables.inputs[row, j]
    return total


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
def _refine(
    shape: Shape, tables: Tables, row: int, proper: np.ndarray, opening: bool, scales: np.ndarray
) -> None:
    """Restore the digits of a row's links after a step whose noise swamps the readings.

    K, T, J̃ and h̃ are then small differences. But their products with L are not: with P =
    `proper`, KL = I − M⁻¹P, TL = LM⁻¹P, LᵀJ̃ = PK and Lᵀh̃ = Pk.

    The row `scales` holds the roots of J's diagonal.
    """
    n, work = shape.n, tables.work
    kept = view(tables.links, row, n, 4 * n + 4)
    L = at(view(tables.moves, row, n, 2 * n + 1), 0, n, n, n)
    after, K, V = at(kept, 0, 0, n, n), at(kept, 0, n, n, n), at(kept, 0, 2 * n, n, n)
    chosen, inverse = local(shape, work, Work.chosen, 1, n), local(shape, work, Work.inverse, n, n)
    whitened = at(local(shape, work, Work.whitened, n, n + 2), 0, 0, n, n + 2)
    choose_rows(L, scales, chosen)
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
def eliminate(
    shape: Shape, system: Coefficients, tables: Tables, rows: np.ndarray, proper: np.ndarray
) -> float:
    """Write one unit's links, and return the log determinant of all its V; −inf on failure.

    `proper` is 0 for a state that starts diffuse, and else 1.
    """
    n, work = shape.n, tables.work
    J = local(shape, work, Work.J, n, n)
    h = local(shape, work, Work.h, n, 2)
    JL = local(shape, work, Work.JL, n, n + 2)
    M = local(shape, work, Work.M, n, n)
    part = local(shape, work, Work.part, n, n + 2)
    kept = local(shape, work, Work.kept, n, 4 * n + 4)
    scales = local(shape, work, Work.scales, 1, n)
    T = at(kept, 0, 3 * n + 4, n, n)
    after, K, V = at(kept, 0, 0, n, n), at(kept, 0, n, n, n), at(kept, 0, 2 * n, n, n)
    clear(J)
    clear(h)
    logs, product = 0.0, 1.0
    for position in range(len(rows) - 1, -1, -1):
        row = rows[position]
        if is_interrupted(shape, row):
            return -np.inf
        if shape.varying:
            unpack(system, row, tables.theta)
        move = view(tables.moves, row, n, 2 * n + 1)
        A, L = at(move, 0, 0, n, n), at(move, 0, n, n, n)
        for o in range(shape.p):
            C, w = at(tables.theta, n + o, 0, 1, n), tables.w[row, o]
            add_product(J, w, C.T, C)
            linear = tables.g[row, o] + w * (tables.c[row, o] - level(shape, tables, row, o))
            add(at(h, 0, 0, n, 1), linear, C.T)
            add(at(h, 0, 1, n, 1), tables.pull[row, o] if len(tables.pull) else 0.0, C.T)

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
        assign(view(tables.links, row, n, 4 * n + 4), kept)
        if vague:
            for j in range(n):
                scales[0, j] = np.sqrt(abs(J[j, j]))
            _refine(shape, tables, row, proper, position == 0, scales)
            assign(kept, view(tables.links, row, n, 4 * n + 4))

        add_product(at(kept, 0, 3 * n + 2, n, 1), -1.0, after, at(move, 0, 2 * n, n, 1))
        multiply(h, A.T, at(kept, 0, 3 * n + 2, n, 2))
        multiply(M, after, A)
        multiply(J, A.T, M)
        for i in range(n):
            for j in range(i):
                J[j, i] = J[i, j]
    return logs + np.log(product)

"""A recursion as a network: each row's state is derived from the one before and from its noise."""

import numpy as np
from scipy import linalg

from pmde._inputs.arrays import is_symbolic
from pmde._model.additive.network import Network, select
from pmde._model.time.problem import Problem
from pmde._model.time.system import System, openings
from pmde._ops.arrays import Tensor, join, module, static_shape
from pmde._ops.kalman import Unfold
from pmde._ops.sparse_tensor import SparseTensor
from pmde._solvers.kalman.system import OK, SIZE
from pmde._solvers.sparse.pairing import Structure


def _outputs(system: System, sets: np.ndarray) -> tuple[SparseTensor, Tensor]:
    """The matrix from the states, row by row, to the outputs; and the outputs' `mean`."""
    (n, p, k, *_), rows = system.shape, np.arange(len(sets))[:, None]
    outputs, columns = np.divmod(system.slots - n * system.columns, system.columns)
    count, width = static_shape(system.values)[0] or int(sets.max()) + 1, len(system.slots)
    found = []
    for own in (columns < n, columns == n + k):
        (j,) = np.nonzero(own & (outputs >= 0))
        entries = (
            rows * p + outputs[j],
            rows * n + columns[j] % n,
            sets[:, None] % count * width + j,
        )
        shape = len(sets) * p, len(sets) * n
        found.append(SparseTensor.place(shape, entries, system.values.ravel(), count * width))
    means = found[1]
    return found[0], means @ np.ones(means.width) if len(means.columns) else np.zeros(len(means))


def flat_directions(problem: Problem) -> Tensor:
    """The outputs' response to each diffuse state of their unit, in columns."""
    system, layout, n = problem.system, problem.layout, problem.system.shape.n
    moves = system.transitions(layout).moves * (np.arange(n * (2 * n + 1)) % (2 * n + 1) < 2 * n)
    columns = []
    for state in system.flat:
        z = np.zeros((len(problem.rows), n))
        z[openings(layout), state] = 1
        states = Unfold(system.shape).run(layout.order, moves, z)
        columns.append(system.output(states, layout.inputs, problem.sets, problem.terms, True))
    return module(*columns).stack([x.ravel() for x in columns], axis=1)


def chain(problem: Problem, anchored: np.ndarray, fitted: int) -> Network:
    """The unknowns are n sources for each row, and then its n states.

    The diffuse states in `anchored` start at zero. The first `fitted` rows are those of the fit.
    """
    system, rows, n = problem.system, problem.rows, problem.system.shape.n
    report, moves = system.transitions(problem.layout)
    if not is_symbolic(report):
        problem.check_status(*report)
    size, stride, previous = len(rows) * n, 2 * n + 1, rows.previous()[:, None]
    row, states = np.arange(len(rows))[:, None], np.arange(size)
    diffuse = (previous < 0) & np.isin(np.arange(n), system.flat)
    still = diffuse & np.isin(np.arange(n), anchored)

    blocks = linalg.block_diag(*(np.ones((x, x), bool) for x in system.blocks[:, SIZE]))
    pattern = np.hstack([blocks, np.tril(blocks)])
    if not is_symbolic(moves):
        pattern = moves.any(axis=0).reshape(n, stride)[:, :-1]
    i, j = np.nonzero(pattern)
    columns = np.where(j < n, size + previous * n + j, row * n + j - n)
    kept = np.where(j < n, previous >= 0, ~still[:, j % n])
    moved = size + row * n + i, columns, 1 + (row * n + i) * stride + j
    diagonal = np.arange(2 * size), np.arange(2 * size), np.zeros(2 * size, int)
    entries = [np.append(a, b[kept]) for a, b in zip(diagonal, moved, strict=True)]
    values = join([np.ones(1), -moves.ravel()])
    T = SparseTensor.place((2 * size, 2 * size), entries, values, 1 + size * stride)

    (C, level), is_flat = _outputs(system, problem.sets), (diffuse & ~still).ravel()
    has_shift = any(term.sketch.has("m0") for term in problem.plan.terms)
    shift = moves.ravel()[states * stride + 2 * n] if has_shift else np.zeros(size)
    derived = np.arange(2 * size) >= size
    return Network(
        T,
        join([np.zeros(size), shift]),
        select(states[~is_flat], 2 * size),
        np.zeros((~is_flat).sum()),
        module(report).where(report[0] <= OK, 0.0, -np.inf).astype("float64"),
        C.moved(size, 2 * size),
        level,
        Structure(derived, np.pad(is_flat, (0, size)), np.tile(rows.firsts().repeat(n), 2)),
        states[is_flat],
        states[~is_flat] < fitted * n,
    )

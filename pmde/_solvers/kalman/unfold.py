"""States from standard normals, by the maps of `transitions`, and the reverse pass."""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, Ints, returned
from pmde._solvers.kalman.system import Shape


class Path(NamedTuple):
    """The map into each row, and its standard normals."""

    order: Annotated[Ints, "rows"]
    moves: Annotated[Floats, "rows, n * (2 * n + 1)"]
    z: Annotated[Floats, "sampled, n"]


class Gradients(NamedTuple):
    """The gradients for a `Path`."""

    gmoves: Annotated[Floats, "rows, n * (2 * n + 1)"]
    gz: Annotated[Floats, "sampled, n"]


@Compiled
def unfold(shape: Shape, path: Path) -> Annotated[Floats, "sampled, n"]:
    """The states that the standard normals stand for."""
    n, (order, moves, z) = shape.n, path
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
    return x


@Compiled
def unfold_reverse(
    shape: Shape, path: Path, x: Annotated[Floats, "rows, n"], gx: Annotated[Floats, "rows, n"]
) -> Gradients:
    """The reverse of `unfold`, given its states `x` and their gradient."""
    n, (order, moves, z) = shape.n, path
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
    return returned(Gradients(gmoves, gz))

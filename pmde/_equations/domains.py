"""Grids and graphs: their nodes, their difference operators, and where points lie among them."""

from collections.abc import Mapping
from functools import reduce
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pmde._inputs.arrays import (
    as_pandas,
    current,
    list_rows,
    read_column,
    read_matrix,
    shape_of,
    to_floats,
)
from pmde._inputs.axes import Axis, Coordinate, RowAxis
from pmde._inputs.limits import MOST_NODES, check_size
from pmde._inputs.types import Data, Matrix
from pmde._inputs.values import axes_of, read_value, squared_up

BOUNDARIES = ("neumann", "periodic", "dirichlet", "free")


class Difference(NamedTuple):
    """A difference along one axis of a grid; `_STENCILS` has the kinds."""

    axis: int
    kind: str


# Each kind's order, and its weights by offset. A "face" is the forward difference within
# `gradient`; on a Dirichlet boundary it spans half a cell, and "wall" is the first face there.
_STENCILS: dict[str, tuple[int, dict[int, float]]] = {
    "forward": (1, {0: -1, 1: 1}),
    "face": (1, {0: -1, 1: 1}),
    "wall": (1, {-1: -1, 0: 1}),
    "centered": (1, {-1: -0.5, 1: 0.5}),
    "second": (2, {-1: 1, 0: -2, 1: 1}),
}


def _rounding(centres: np.ndarray, step: float) -> float:
    """How far storing has moved numbers that are float32, or that have few decimals."""
    errors = [0.0]
    if (centres == centres.astype(np.float32)).all():
        errors.append(2 * float(np.spacing(np.float32(abs(centres).max()))))
    for decimals in range(0 if len(centres) >= 8 else 2, 9):
        if (abs(centres - centres.round(decimals)) <= max(*errors, 1e-9 * abs(step))).all():
            errors.append(max(errors) + 10.0**-decimals)
            break
    return max(errors)


def _read_axis(name: str, centres: np.ndarray, periodic: bool) -> Coordinate:
    if centres.ndim != 1 or len(centres) < 2:
        raise ValueError(f"Axis {name!r} must be a vector of two or more cell centres.")
    cells, first = np.arange(len(centres)), centres[0]
    step = (centres[-1] - first) / (len(centres) - 1)
    errors = abs(centres - first - step * cells)
    uneven = errors > 1e-3 * abs(step)
    if uneven.any() and errors.max() <= min(_rounding(centres, step), abs(step) / 5):
        step, first = np.polyfit(cells, centres, 1)
    elif step == 0 or uneven.any():
        raise ValueError(
            f"Axis {name!r} is not evenly spaced{f' in {list_rows(uneven)}' * bool(step)}. Use "
            "np.linspace; the data need not lie on the grid."
        )
    return Coordinate(
        len(centres),
        pd.Index(centres),
        name,
        f"grid's axis {name!r}",
        first=float(first),
        step=float(step),
        slack=errors.max() / abs(step),
        periodic=periodic,
    )


class Grid:
    """A regular grid of one to three axes, flattened in C order.

    Parameters
    ----------
    axes
        Each axis's name and its evenly spaced cell centres. The boundaries lie half a cell beyond.
    boundary
        For all axes, or a dict by axis whose default is the first of: ``"neumann"`` (no flux),
        ``"periodic"``, ``"dirichlet"`` (zero) and ``"free"`` (only the rows that fit are kept).
    """

    def __init__(
        self, axes: Mapping[str, Data], boundary: str | Mapping[str, str] | None = None
    ) -> None:
        if not isinstance(axes, Mapping) or not 1 <= len(axes) <= 3:
            raise ValueError(
                "axes must be a dict of one to three axes, such as {'x': xs, 'y': ys}."
            )
        boundary = {} if boundary is None else boundary
        by_axis = boundary if isinstance(boundary, Mapping) else dict.fromkeys(axes, boundary)
        if set(by_axis) - set(axes) or any(kind not in BOUNDARIES for kind in by_axis.values()):
            raise ValueError(
                f"boundary must be one of {BOUNDARIES}, or a dict of them for the axes "
                f"{list(axes)}, not {boundary!r}."
            )
        cells = prod(prod(shape_of(x)) for x in axes.values())
        check_size("axes", cells, "cells", MOST_NODES, "Use wider cells, or a smaller region.")
        self._coords = {name: to_floats(f"Axis {name!r}", x) for name, x in axes.items()}
        self._boundaries = [by_axis.get(name, "neumann") for name in axes]
        self._chosen = set(by_axis)
        self._axes = tuple(
            _read_axis(name, x, by_axis.get(name) == "periodic") for name, x in self._coords.items()
        )
        self._steps = [axis.step for axis in self._axes]
        self._volume = abs(float(np.prod(self._steps)))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of cells along each axis."""
        return tuple(map(len, self._coords.values()))

    @property
    def size(self) -> int:
        """The number of cells."""
        return int(np.prod(self.shape))

    def __repr__(self) -> str:
        return f"<Grid {dict(zip(self._coords, self.shape, strict=True))}>"

    def _identity(self) -> list[object]:
        return [[(name, x.tolist()) for name, x in self._coords.items()], self._boundaries]

    def _fold(self, axis: int, index: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cell and the sign that stand for an index up to one past the boundary."""
        n, boundary = self.shape[axis], self._boundaries[axis]
        if boundary == "periodic":
            return index % n, np.ones(len(index))
        outside = (index < 0) | (index >= n)
        return index.clip(0, n - 1), np.where(outside & (boundary == "dirichlet"), -1.0, 1.0)

    def _difference(self, difference: Difference) -> tuple[sparse.csr_array, np.ndarray]:
        """A difference as a square matrix, and which of its rows exist."""
        axis, kind = difference
        (order, weights), n, boundary = _STENCILS[kind], self.shape[axis], self._boundaries[axis]
        cells, scale, fits = np.arange(n), np.full(n, self._steps[axis] ** -order), np.ones(n, bool)
        if boundary == "free" or (boundary == "neumann" and kind == "face"):
            fits = (cells + min(weights) >= 0) & (cells + max(weights) < n)
        if kind == "wall":
            fits = cells == 0
        if boundary == "dirichlet" and kind in ("face", "wall"):
            scale[0 if kind == "wall" else -1] *= 0.5**0.5
        matrix = sparse.csr_array((n, n))
        for offset, weight in weights.items():
            columns, signs = self._fold(axis, cells + offset)
            matrix += sparse.csr_array((weight * signs * scale * fits, (cells, columns)), (n, n))
        factors = [matrix if a == axis else sparse.eye_array(m) for a, m in enumerate(self.shape)]
        return sparse.csr_array(reduce(sparse.kron, factors)), self._along(axis, fits)

    def _along(self, axis: int, values: np.ndarray) -> np.ndarray:
        """Spread values along one axis over all the cells."""
        shape = [-1 if a == axis else 1 for a in range(len(self.shape))]
        return np.broadcast_to(values.reshape(shape), self.shape).ravel()

    def _symbol(self, difference: Difference) -> np.ndarray | None:
        """A difference's eigenvalues in the axis's sines and cosines, if it is diagonal there."""
        axis, kind = difference
        (order, weights), n, boundary = _STENCILS[kind], self.shape[axis], self._boundaries[axis]
        if boundary == "free" or (boundary != "periodic" and kind != "second"):
            return None
        angles = np.pi * (np.arange(n) + (boundary == "dirichlet")) / n
        if boundary == "periodic":
            angles = 2 * np.pi * np.fft.fftfreq(n)
        sines = np.where(np.abs(angles) == np.pi, 0, np.sin(angles))
        shift = {k: k * 1j * sines - 2 * abs(k) * np.sin(angles / 2) ** 2 for k in weights}
        values = np.sum([weight * shift[k] for k, weight in weights.items()], axis=0)
        return self._along(axis, values / self._steps[axis] ** order)

    def _columns(self, name: str, X: Data) -> Data:
        """X with its columns in the order of the axes, if it names them."""
        axes = list(self._coords)
        if isinstance(X, Mapping) and not isinstance(X, xr.Dataset):
            X = {key: np.atleast_1d(x) for key, x in X.items()}
        X = as_pandas(X)
        if isinstance(X, pd.DataFrame) and (named := [a for a in axes if a in X.columns]):
            if named != axes:
                raise ValueError(
                    f"{name} has the columns {named} of the axes {axes}. Name them all."
                )
            return X[axes]
        if not any(axis.is_labelled for axis in axes_of(X)):
            return X
        value, columns = read_value(name, X), Axis(len(axes), pd.Index(axes), what="grid's axes")
        usual = [0, 1] if value.ndim == 2 else [int(len(axes) > 1)]
        return value.arrange([Axis(), columns], usual)[0].data

    def _locate(self, name: str, X: Data) -> tuple[sparse.csr_array, dict[str, np.ndarray]]:
        """The matrix that interpolates to points, and their coordinates."""
        axes = list(self._coords)
        points = np.atleast_1d(to_floats(name, current(name, self._columns(name, X))))
        points = points[:, None] if points.ndim == len(axes) == 1 else np.atleast_2d(points)
        if points.shape[1:] != (len(axes),) or len(points) == 0:
            raise ValueError(
                f"{name} has shape {points.shape}, but needs rows with one column for each of "
                f"{axes}."
            )
        first = np.array([axis.first for axis in self._axes])
        cells = np.column_stack([a.places(x) for a, x in zip(self._axes, points.T, strict=True)])
        outside = (cells < -0.5 - 1e-9) | (cells > np.array(self.shape) - 0.5 + 1e-9)
        if outside.any():
            corners = np.array([np.zeros(len(axes)), self.shape]) - 0.5
            ends = np.sort(first + corners * self._steps, axis=0).T
            extent = ", ".join(
                f"{a} from {lo:g} to {hi:g}" for a, (lo, hi) in zip(axes, ends, strict=True)
            )
            raise ValueError(
                f"{name} lies outside the grid in {list_rows(outside)}, such as at "
                f"{points[outside.any(axis=1)][0].tolist()}; the grid spans {extent}. Check the "
                "units, or widen the grid."
            )
        left = np.floor(cells).astype(int)
        for axis in np.flatnonzero(np.array(self._boundaries) == "free"):
            left[:, axis] = left[:, axis].clip(0, self.shape[axis] - 2)
        matrix = sparse.csr_array((len(points), self.size))
        for corner in np.ndindex((2,) * len(axes)):
            index, signs = zip(
                *(self._fold(a, left[:, a] + c) for a, c in enumerate(corner)), strict=True
            )
            weights = np.where(corner, cells - left, 1 - cells + left).prod(axis=1) * np.prod(
                signs, 0
            )
            where = np.arange(len(points)), np.ravel_multi_index(index, self.shape)
            matrix += sparse.csr_array((weights, where), matrix.shape)
        return matrix, dict(zip(axes, points.T, strict=True))


class Graph:
    """An undirected graph with positive weights.

    Parameters
    ----------
    adjacency
        A symmetric matrix, sparse or dense, whose nodes are 0 to N − 1; a DataFrame, whose index
        names them; or a networkx graph, in its own order. Loops have no effect.
    """

    _volume = 1.0

    def __init__(self, adjacency: Matrix) -> None:
        nodes = None
        aliases: tuple[pd.Index, ...] = ()
        if hasattr(adjacency, "is_directed"):
            import networkx

            nodes = pd.Index(list(networkx.nodes(adjacency)), tupleize_cols=False)
            adjacency = networkx.to_scipy_sparse_array(adjacency)
        elif len(axes := axes_of(adjacency)) == 2:
            if isinstance(adjacency, pd.DataFrame):
                nodes = adjacency.index
            elif axes[0].labels is not None:
                aliases = (axes[0].labels,)
        W = read_matrix("adjacency", squared_up("adjacency", adjacency))
        if W.shape[0] != W.shape[1] or (W.data < 0).any():
            raise ValueError(f"adjacency must be square with no negative weights; it is {W.shape}.")
        if (odd := (abs(W - W.T) > 1e-12 * (W + W.T)).tocoo()).nnz:
            raise ValueError(
                f"adjacency is not symmetric, as at row {odd.row[0]}, column {odd.col[0]}. Use "
                "Graph.from_edges, which takes each edge in one direction or in both."
            )
        self._edges = sparse.triu(W, 1, format="csr").tocoo()
        check_size("adjacency", W.shape[0], "nodes", MOST_NODES, "Use a smaller graph.")
        self._name_nodes(pd.RangeIndex(W.shape[0]) if nodes is None else nodes, aliases)

    def _name_nodes(self, nodes: pd.Index, aliases: tuple[pd.Index, ...] = ()) -> None:
        self._coords = {"node": nodes}
        self._axes = (Axis(len(nodes), nodes, what="graph's nodes", aliases=aliases),)

    @classmethod
    def from_edges(
        cls, i: Data, j: Data, weights: Data | None = None, nodes: Data | None = None
    ) -> "Graph":
        """The graph with an edge between the labels ``i[k]`` and ``j[k]``, listed once or more.

        The nodes come in the order of `nodes`, which may hold lone ones too, or else sorted.
        """
        rows = RowAxis(prod(shape_of(i)))
        for name, raw in {"i": i, "j": j, "weights": weights}.items():
            rows.note(name, axes_of(raw))
        i, j = read_column("i", i), read_column("j", j)
        weights = to_floats("weights", 1 if weights is None else weights)
        if len(i) != len(j) or weights.size not in (1, len(i)):
            raise ValueError("i, j and weights differ in length. Give one of each for every edge.")
        labels = (
            pd.Index(i.append(j).factorize(sort=True)[1])
            if nodes is None
            else read_column("nodes", nodes)
        )
        if not labels.is_unique:
            raise ValueError("nodes repeats a label. List each node once.")
        ends = np.sort([_positions("i", i, labels), _positions("j", j, labels)], axis=0)
        weights = np.broadcast_to(weights.ravel(), len(i))
        _, first, back = np.unique(
            ends[0] * len(labels) + ends[1], return_index=True, return_inverse=True
        )
        if (bad := (weights != weights[first][back]) | (weights < 0)).any():
            raise ValueError(
                f"weights in {list_rows(bad)} are negative, or conflict with an earlier row for "
                "the same edge. Give each edge one positive weight."
            )
        W = sparse.csr_array((weights[first], tuple(ends[:, first])), (len(labels),) * 2)
        graph = cls(W + W.T)
        graph._name_nodes(labels)
        return graph

    @property
    def nodes(self) -> pd.Index:
        """The nodes' labels, in the order of the field's values."""
        return self._coords["node"]

    @property
    def size(self) -> int:
        """The number of nodes."""
        return len(self.nodes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of nodes, as the shape of the field's values."""
        return (self.size,)

    def __repr__(self) -> str:
        return f"<Graph of {self.size} nodes and {self._edges.nnz} edges>"

    def _identity(self) -> list[object]:
        return [
            x.tolist() for x in (self.nodes, self._edges.row, self._edges.col, self._edges.data)
        ]

    def _gradient(self) -> sparse.csr_array:
        edges, shape = self._edges, (self._edges.nnz, self.size)
        heads, tails = (
            sparse.csr_array((np.sqrt(edges.data), (np.arange(edges.nnz), end)), shape)
            for end in (edges.col, edges.row)
        )
        return heads - tails

    def _components(self) -> np.ndarray:
        return connected_components(self._edges, directed=False)[1]

    def _locate(self, name: str, X: Data) -> tuple[sparse.csr_array, dict[str, np.ndarray]]:
        """The matrix that picks nodes, and their labels."""
        labels = read_column(name, pd.Index(X, tupleize_cols=False) if isinstance(X, list) else X)
        where = np.arange(len(labels)), _positions(name, labels, self.nodes)
        matrix = sparse.csr_array((np.ones(len(labels)), where), (len(labels), self.size))
        return matrix, {"node": np.asarray(labels)}


def _positions(name: str, labels: pd.Index, nodes: pd.Index) -> np.ndarray:
    positions = nodes.get_indexer(labels)
    if (unknown := positions < 0).any():
        raise ValueError(
            f"{name} has the unknown node {labels[unknown].tolist()[0]!r} in {list_rows(unknown)}; "
            f"the nodes start {nodes[:5].tolist()}. Check its type, and where the numbering starts."
        )
    return positions


Domain = Grid | Graph

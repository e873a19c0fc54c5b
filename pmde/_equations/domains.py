"""Grids and graphs: their nodes, their difference operators, and where points lie among them."""

from collections.abc import Mapping
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from pmde._inputs.arrays import current, list_rows, read_column, read_matrix, to_floats
from pmde._inputs.values import Value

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


def _steps(name: str, centres: np.ndarray) -> float:
    if centres.ndim != 1 or len(centres) < 2:
        raise ValueError(f"Axis {name!r} must be a vector of two or more cell centres.")
    step = (centres[-1] - centres[0]) / (len(centres) - 1)
    uneven = np.abs(centres - centres[0] - step * np.arange(len(centres))) > 1e-3 * abs(step)
    if step == 0 or uneven.any():
        raise ValueError(
            f"Axis {name!r} is not evenly spaced{f' in {list_rows(uneven)}' * bool(step)}. Use "
            "np.linspace; the data need not lie on the grid."
        )
    return float(step)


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
        self, axes: Mapping[str, Any], boundary: str | Mapping[str, str] = "neumann"
    ) -> None:
        if not isinstance(axes, Mapping) or not 1 <= len(axes) <= 3:
            raise ValueError(
                "axes must be a dict of one to three axes, such as {'x': xs, 'y': ys}."
            )
        by_axis = boundary if isinstance(boundary, Mapping) else dict.fromkeys(axes, boundary)
        if set(by_axis) - set(axes) or any(kind not in BOUNDARIES for kind in by_axis.values()):
            raise ValueError(
                f"boundary must be one of {BOUNDARIES}, or a dict of them for the axes "
                f"{list(axes)}, not {boundary!r}."
            )
        self._coords = {name: to_floats(f"Axis {name!r}", x) for name, x in axes.items()}
        self._steps = [_steps(name, x) for name, x in self._coords.items()]
        self._boundaries = [by_axis.get(name, "neumann") for name in axes]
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

    def _identity(self) -> list[Any]:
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

    def _locate(self, name: str, X: Any) -> tuple[sparse.csr_array, dict[str, Any]]:
        """The matrix that interpolates to points, and their coordinates."""
        axes = list(self._coords)
        if isinstance(X, Mapping):
            X = pd.DataFrame({key: np.atleast_1d(x) for key, x in X.items()})
        if isinstance(X, pd.DataFrame) and (named := [a for a in axes if a in X.columns]):
            if named != axes:
                raise ValueError(
                    f"{name} has the columns {named} of the axes {axes}. Name them all."
                )
            X = X[axes]
        points = np.atleast_1d(to_floats(name, current(name, X)))
        points = points[:, None] if points.ndim == len(axes) == 1 else np.atleast_2d(points)
        if points.shape[1:] != (len(axes),) or len(points) == 0:
            raise ValueError(
                f"{name} has shape {points.shape}, but needs rows with one column for each of "
                f"{axes}."
            )
        first = np.array([x[0] for x in self._coords.values()])
        cells = (points - first) / self._steps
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
        cells = np.where(np.abs(cells - np.rint(cells)) < 1e-9, np.rint(cells), cells)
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

    def __init__(self, adjacency: Any) -> None:
        nodes = None
        if hasattr(adjacency, "is_directed"):
            import networkx

            nodes = pd.Index(list(adjacency), tupleize_cols=False)
            adjacency = networkx.to_scipy_sparse_array(adjacency)
        elif isinstance(adjacency, pd.DataFrame):
            nodes = adjacency.index
            adjacency = adjacency[nodes] if set(adjacency.columns) == set(nodes) else adjacency
        W = read_matrix("adjacency", adjacency)
        if W.shape[0] != W.shape[1] or (W.data < 0).any():
            raise ValueError(f"adjacency must be square with no negative weights; it is {W.shape}.")
        if (odd := (abs(W - W.T) > 1e-12 * (W + W.T)).tocoo()).nnz:
            raise ValueError(
                f"adjacency is not symmetric, as at row {odd.row[0]}, column {odd.col[0]}. Use "
                "Graph.from_edges, which takes each edge in one direction or in both."
            )
        self._edges = sparse.triu(W, 1, format="csr").tocoo()
        self._coords = {"node": pd.RangeIndex(W.shape[0]) if nodes is None else nodes}

    @classmethod
    def from_edges(cls, i: Any, j: Any, weights: Any = None, nodes: Any = None) -> "Graph":
        """The graph with an edge between the labels ``i[k]`` and ``j[k]``, listed once or more.

        The nodes come in the order of `nodes`, which may hold lone ones too, or else sorted.
        """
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
        graph._coords = {"node": labels}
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

    def _identity(self) -> list[Any]:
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

    def _locate(self, name: str, X: Any) -> tuple[sparse.csr_array, dict[str, Any]]:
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


def check_order(value: Value, domain: Domain) -> None:
    """Refuse values over the nodes whose own labels put them in another order."""
    axes, labels = tuple(domain._coords), value.labels
    if set(value.dims) == set(axes) and value.dims != axes:
        raise ValueError(
            f"{value.name} has the axes {value.dims}. Transpose it to the grid's {axes}."
        )
    if not isinstance(domain, Graph) or labels is None or labels.equals(domain.nodes):
        return
    if len(labels) == domain.size and labels.isin(domain.nodes).all():
        raise ValueError(
            f"{value.name} is indexed by the graph's nodes in another order. Use "
            ".loc[graph.nodes] to put it in theirs, or .to_numpy() if it is in order."
        )

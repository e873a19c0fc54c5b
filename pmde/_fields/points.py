"""Points of a domain as weighted nodes, for coordinates that may be variables."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from scipy import sparse

from pmde._equations.domains import Domain, Graph, Grid
from pmde._processes.covariance import provided


class Points(NamedTuple):
    """Each point is a weighted sum of the values at a few nodes; both arrays are (points, few)."""

    nodes: Any
    weights: Any

    @classmethod
    def from_matrix(cls, matrix: sparse.csr_array) -> "Points":
        """The rows of a design matrix, padded with zero weights."""
        lengths = np.diff(matrix.indptr)
        used = np.arange(max(lengths.max(), 1)) < lengths[:, None]
        nodes, weights = np.zeros(used.shape, np.int64), np.zeros(used.shape)
        nodes[used], weights[used] = matrix.indices, matrix.data
        return cls(nodes, weights)

    @classmethod
    def from_variable(cls, name: str, X: Any, domain: Domain) -> "Points":
        """Points that follow X. On a grid their weights are differentiable."""
        found = _on_graph(X, domain) if isinstance(domain, Graph) else _on_grid(X, domain)
        nodes, weights, inside = found
        message = f"{name} has a point outside the domain. Check its units, or widen the domain."
        return cls(nodes, provided(weights, inside, message))


def _on_graph(X: Any, graph: Graph) -> tuple[Any, Any, Any]:
    labels = np.asarray(graph.nodes)
    if labels.dtype.kind not in "iuf":
        raise TypeError("X is a variable, but the graph's nodes are not numbers. Pass an array.")
    sorter = np.argsort(labels)
    place = pt.minimum(pt.searchsorted(labels[sorter], X[:, 0]), len(labels) - 1)
    nodes = pt.as_tensor(sorter)[place][:, None]
    return nodes, pt.ones(nodes.shape), pt.eq(pt.as_tensor(labels)[nodes], X).all()


def _on_grid(X: Any, grid: Grid) -> tuple[Any, Any, Any]:
    nodes, weights, inside = pt.zeros((1, 1), "int64"), pt.ones((1, 1)), np.array(True)
    for axis, (along, n) in enumerate(zip(grid._axes, grid.shape, strict=True)):
        cells = (X[:, axis, None].astype("float64") - along.first) / along.step
        cells = cells - n * pt.floor((cells + 0.5) / n) if along.periodic else cells
        inside = inside & (abs(cells - (n - 1) / 2) <= n / 2 + 1e-9).all()
        beyond = int(grid._boundaries[axis] != "free")
        left = pt.clip(pt.floor(cells).astype("int64"), -beyond, n - 2 + beyond)
        index, signs = (
            pt.as_tensor(table)[left + np.array([1, 2])]
            for table in grid._fold(axis, np.arange(-1, n + 1))
        )
        shares = signs * pt.concatenate([1 - cells + left, cells - left], axis=1)
        shape = X.shape[0], 2 ** (axis + 1)
        nodes = (nodes[:, :, None] * n + index[:, None, :]).reshape(shape)
        weights = (weights[:, :, None] * shares[:, None, :]).reshape(shape)
    return nodes, weights, inside

"""Figures of a field."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.collections import LineCollection
from scipy.sparse.csgraph import shortest_path

from pmde._equations.domains import Domain, Graph
from pmde._inputs.arrays import to_floats
from pmde._inputs.values import columns_over
from pmde._processes.plots import panels, plot_fit


def _layout(graph: Graph) -> np.ndarray:
    """Place each component by scaling its distances to some pivots, and the components in rows."""
    owner, links, positions = graph._components(), graph._edges.tocsr(), np.zeros((graph.size, 2))
    x = y = tallest = 0.0
    for component in np.argsort(-np.bincount(owner), kind="stable"):
        nodes = np.flatnonzero(owner == component)
        pivots = np.unique(np.linspace(0, len(nodes) - 1, 50).astype(int))
        squares = (
            shortest_path(links[nodes][:, nodes], directed=False, unweighted=True, indices=pivots)
            ** 2
        )
        squares = squares - squares.mean(0) - squares.mean(1)[:, None] + squares.mean()
        _, sizes, directions = np.linalg.svd(np.pad(squares, ((0, 1), (0, 1))), full_matrices=False)
        place = directions[:2, :-1].T * np.sqrt(sizes[:2])
        place = (place - place.min(0)) * (len(nodes) - 1) ** 0.5 / (np.ptp(place, 0).max() or 1)
        if x > 1.3 * graph.size**0.5:
            x, y, tallest = 0.0, y + tallest + 1, 0.0
        positions[nodes] = place + np.array([x, y])
        x, tallest = x + place[:, 0].max() + 1, max(tallest, place[:, 1].max())
    return positions


def _read_positions(graph: Graph, positions: Any) -> np.ndarray:
    if positions is None:
        return _layout(graph)
    positions = columns_over("positions", positions, graph._axes)
    if isinstance(positions, Mapping):
        positions = [positions.get(node, (np.nan, np.nan)) for node in graph.nodes]
    positions = to_floats("positions", positions)
    if positions.shape != (graph.size, 2):
        raise ValueError(f"positions has shape {positions.shape}. Give an x and a y for each node.")
    return positions


def _as_series(result: Any, axis: str) -> Any:
    return result.swap_dims({next(iter(result.dims)): axis}).rename({axis: "time"})


def plot_field(
    domain: Domain,
    prediction: xr.Dataset,
    data: xr.DataArray | None,
    label: str,
    positions: Any,
    ax: Any,
) -> Any:
    """Draw a prediction, and the data or their places."""
    names = list(domain._coords)
    if not isinstance(domain, Graph) and len(names) == 1:
        data = None if data is None else _as_series(data, names[0])
        axis = plot_fit(_as_series(prediction, names[0]), data, label, None, ax)
        axis.set_xlabel(names[0], parse_math=False)
        return axis
    if len(prediction.dims) == 3:
        prediction, data = prediction.isel({names[2]: domain.shape[2] // 2}), None
    axes = panels(2, ax, 2)
    if isinstance(domain, Graph):
        positions = _read_positions(domain, positions)
    for axis, (name, colours) in zip(axes, {"mean": "viridis", "sd": "magma"}.items(), strict=True):
        values = prediction[name]
        if isinstance(domain, Graph):
            edges = positions[np.column_stack([domain._edges.row, domain._edges.col])]
            axis.add_collection(LineCollection(edges, colors="0.75", linewidths=0.5, zorder=0))
            points = positions[domain.nodes.get_indexer(values["node"].values)].T
            image = axis.scatter(*points, np.clip(6000 / domain.size, 2, 80), values, cmap=colours)
            axis.set(xticks=[], yticks=[])
        else:
            x, y = values[names[0]], values[names[1]]
            if values.ndim == 2:
                image = axis.pcolormesh(x, y, values.T, cmap=colours, rasterized=True)
            else:
                image = axis.scatter(x, y, c=values, cmap=colours)
            if data is not None and data.ndim == 1 and len(data) <= 2000:
                seen = data[data.notnull()]
                axis.plot(seen[names[0]], seen[names[1]], "o", ms=3, mfc="w", mec="k", mew=0.4)
            axis.set_xlabel(names[0], parse_math=False)
            axis.set_ylabel(names[1], parse_math=False)
        axis.set_title(f"{label}: {name}", parse_math=False)
        axis.figure.colorbar(image, ax=axis)
    return axes

"""Figures of a field."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pmde._domains.domain import Domain
from pmde._inputs.types import Data
from pmde._plots.panels import Panels, panels
from pmde._plots.series import plot_fit

_COLOURS = {"mean": "viridis", "sd": "magma"}


def _as_series[T: (xr.Dataset, xr.DataArray)](result: T, axis: str) -> T:
    return result.swap_dims({next(iter(result.dims)): axis}).rename({axis: "time"})


def plot_line(
    axis: str,
    prediction: xr.Dataset,
    data: xr.DataArray | None,
    on_scale: bool,
    label: str,
    ax: Panels | None,
) -> Panels:
    """Draw a prediction along a domain's one axis, as bands."""
    data = None if data is None else _as_series(data, axis)
    return plot_fit(_as_series(prediction, axis), data, on_scale, label, ax, xlabel=axis)


def plot_maps(
    domain: Domain,
    views: Sequence[tuple[str, xr.Dataset, xr.DataArray | None]],
    positions: Data | None,
    ax: Panels | None,
    shared: bool = False,
) -> Panels:
    """Draw the mean and the sd of some predictions, each with its title and the places of its data.

    If they are `shared`, as the times of one field are, they run across on common colour scales.
    """
    axes = panels(2 * len(views), ax, len(views) if shared else 2)
    grid = axes.reshape(2, -1) if shared else axes.reshape(-1, 2).T
    for row, (name, colours) in zip(grid, _COLOURS.items(), strict=True):
        limits = [f([view[name] for _, view, _ in views]) for f in (np.nanmin, np.nanmax) if shared]
        for axis, (title, view, data) in zip(row, views, strict=True):
            (image,) = domain._draw([(axis, view[name], colours)], data, positions)
            axis.set_title(f"{title}: {name}", parse_math=False)
            if shared:
                image.set_clim(*limits)
            if not shared or axis is row[-1]:
                axis.figure.colorbar(image, ax=axis)
    return axes


def plot_map(
    domain: Domain,
    prediction: xr.Dataset,
    data: xr.DataArray | None,
    label: str,
    positions: Data | None,
    ax: Panels | None,
) -> Panels:
    """`plot_maps`, with a row for each output."""
    if "output" not in prediction.dims:
        return plot_maps(domain, [(label, prediction, data)], positions, ax)
    views = [
        (f"{label}, {x}", prediction.isel(output=i), None if data is None else data.isel(output=i))
        for i, x in enumerate(prediction["output"].values)
    ]
    return plot_maps(domain, views, positions, ax)

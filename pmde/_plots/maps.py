"""Figures of a field."""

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


def plot_map(
    domain: Domain,
    prediction: xr.Dataset,
    data: xr.DataArray | None,
    label: str,
    positions: Data | None,
    ax: Panels | None,
) -> Panels:
    """Draw the mean and the sd of a prediction, and the places of the data."""
    axes = panels(2, ax, 2)
    maps = [(axis, prediction[x], _COLOURS[x]) for axis, x in zip(axes, _COLOURS, strict=True)]
    for axis, name, image in zip(axes, _COLOURS, domain._draw(maps, data, positions), strict=True):
        axis.set_title(f"{label}: {name}", parse_math=False)
        axis.figure.colorbar(image, ax=axis)
    return axes

"""Points in space: tables of coordinates, and geopandas' geometries."""

from collections.abc import Hashable, Mapping, Sequence
from importlib import import_module
from types import ModuleType
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
import xarray as xr

from pmde._inputs.arrays import as_pandas, current, list_rows, to_floats
from pmde._inputs.axes import Axis
from pmde._inputs.messages import warn
from pmde._inputs.types import Data
from pmde._inputs.values import axes_of, read_value

_NORTHINGS = ("y", "lat", "latitude", "north", "northing")


class CRS(Protocol):
    """pyproj's coordinate reference system."""

    is_geographic: bool


class Points(NamedTuple):
    """Coordinates, with the names of their columns."""

    values: np.ndarray
    names: list[Hashable]
    crs: CRS | None


def geo(module: str) -> ModuleType:
    """A library of the extra ``geo``."""
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(f"This needs {module}. Install pmde's extra: pmde[geo].") from error


def geometries(X: object) -> pd.Series | None:
    """A GeoSeries, if X is or has one."""
    X = getattr(X, "geometry", None) if hasattr(X, "to_crs") else None
    return X if isinstance(X, pd.Series) else None


def _coordinates(name: str, shapes: pd.Series, crs: CRS | str | None) -> np.ndarray:
    if (bad := ((shapes.geom_type != "Point") | shapes.is_empty).to_numpy()).any():
        raise ValueError(
            f"{name} has a geometry that is missing or no point in {list_rows(bad)}. Drop those "
            "rows, or for polygons pass their representative_point()."
        )
    shapes = shapes if crs is None or shapes.crs is None else shapes.to_crs(crs)
    if crs != "EPSG:4326" and shapes.crs is not None and shapes.crs.is_geographic:
        warn(
            f"{name} has a geographic CRS, but the domain is a plane, on which a degree east is "
            "then as long as one north. Project it with to_crs, or use Mesh.sphere."
        )
    return np.column_stack([shapes.x, shapes.y])


def arrange(name: str, X: Data, axes: Sequence[Hashable], crs: CRS | str | None = None) -> Data:
    """X with its columns in the order of `axes`, if it names them; geometries in `crs`."""
    axes, shapes = list(axes), geometries(X)
    if shapes is not None and not set(axes) <= set(getattr(X, "columns", ())):
        points = _coordinates(name, shapes, crs)
        return points[:, ::-1] if str(axes[0]).lower() in _NORTHINGS else points
    if isinstance(X, Mapping) and not isinstance(X, xr.Dataset):
        X = {key: np.atleast_1d(x) for key, x in X.items()}
    X = as_pandas(X)
    if isinstance(X, pd.DataFrame) and (named := [a for a in axes if a in X.columns]):
        if named != axes:
            raise ValueError(f"{name} has the columns {named} of the axes {axes}. Name them all.")
        return X[axes]
    if not any(axis.is_labelled for axis in axes_of(X)):
        return X
    value, columns = read_value(name, X), Axis(len(axes), pd.Index(axes), what="domain's axes")
    usual = [0, 1] if value.ndim == 2 else [int(len(axes) > 1)]
    return value.arrange([Axis(), columns], usual)[0].data


def read_on(name: str, X: Data, axes: Sequence[Hashable]) -> np.ndarray:
    """Points that `arrange` has put in order, as (rows, axes)."""
    points = np.atleast_1d(to_floats(name, current(name, X)))
    points = points[:, None] if points.ndim == len(axes) == 1 else np.atleast_2d(points)
    if points.shape[1:] != (len(axes),) or len(points) == 0:
        raise ValueError(
            f"{name} has shape {points.shape}, but needs rows with one column for each of "
            f"{list(axes)}."
        )
    return points


def read_points(name: str, raw: Data, widths: Sequence[int]) -> Points:
    """Points that a domain is made from. Their columns name its axes, by default x, y and z."""
    if (shapes := geometries(raw)) is not None:
        return Points(_coordinates(name, shapes, None), ["x", "y"], shapes.crs)
    table = as_pandas(raw.to_frame() if isinstance(raw, pd.Series) and raw.name else raw)
    values = to_floats(name, table)
    values = values[:, None] if values.ndim == 1 and 1 in widths else values
    if values.ndim != 2 or values.shape[1] not in widths or not len(values):
        raise ValueError(
            f"{name} has shape {values.shape}. Give a row for each point, with "
            f"{' or '.join(map(str, widths))} columns of coordinates and no others."
        )
    own = axes_of(table)[1:]
    names = own[0].labels if own and own[0].is_labelled else None
    return Points(values, list("xyz"[: values.shape[1]] if names is None else names), None)


def read_length(name: str, raw: Data, zero: bool = False) -> float:
    """A distance, which is positive unless it may be `zero`."""
    length = to_floats(name, raw)
    if length.ndim or length < 0 or not (zero or length):
        raise ValueError(
            f"{name} is {raw!r}. Give one {'non-negative' if zero else 'positive'} number."
        )
    return float(length)

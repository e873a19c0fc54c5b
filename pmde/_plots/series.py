"""Figures of a fit along one axis, and of its innovations."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pmde._inputs.calendars import TimeUnit
from pmde._plots.panels import (
    Panels,
    Style,
    add_legend,
    as_returned,
    columns_for,
    label_outer,
    name_axes,
    panels,
    share_heights,
    space_ticks,
    title_of,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: The quantiles behind the bands of what is not normal.
LEVELS = np.array([0.025, 0.25, 0.75, 0.975])
MOST_LAGS = 20


class AxisNames(NamedTuple):
    """What the axes of curves stand for."""

    x: str
    y: str
    unit: str | None = None
    time_unit: TimeUnit | None = None


class Curves(NamedTuple):
    """Arrays over rows and any columns, with the coordinate ``time`` and perhaps ``unit``."""

    prediction: xr.Dataset  # its bands are its quantiles at `LEVELS`, or else from its sd
    data: xr.DataArray | None = None
    doses: xr.DataArray | None = None
    fit: xr.Dataset | None = None  # at the fitted rows, for where the prediction does not reach


def abscissa(times: pd.Index, name: str, time_unit: TimeUnit | None) -> tuple[pd.Index, str]:
    """Times as Matplotlib takes them, and their axis's label."""
    if isinstance(times, pd.TimedeltaIndex):
        length = pd.Timedelta("1D") if time_unit is None else time_unit.duration
        return times / length, f"{name} (unit: {time_unit or '1D'})"
    return times.to_timestamp() if isinstance(times, pd.PeriodIndex) else times, name


def column_name(name: str, dim: str, label: object) -> str:
    """The label of one output or state of something."""
    if dim == "column":
        return name
    return label if dim == "output" and isinstance(label, str) else f"{name}, {dim} {label}"


def draw_bands(
    axis: Axes, x: pd.Index, curve: xr.Dataset, colour: str, label: str | None = "mean"
) -> None:
    """A mean in its two bands. One of several, which has no `label`, has the wider alone."""
    mean = curve["mean"].values
    if "quantiles" in curve:
        ends = curve["quantiles"].values
        bands = {f"{LEVELS[~i] - LEVELS[i]:.0%} interval": (ends[i], ends[~i]) for i in (0, 1)}
    else:
        sd = curve["sd"].values
        bands = {f"± {k} sd": (mean - k * sd, mean + k * sd) for k in (2, 1)}
    is_point = x.nunique() == 1
    for (name, band), alpha in zip(bands.items(), (0.15, 0.25) if label else (0.12,), strict=False):
        style: Style = {"color": colour, "alpha": alpha, "label": name if label == "mean" else None}
        if is_point:
            axis.vlines(x, *band, lw=8, **style)
        else:
            axis.fill_between(x, *band, lw=0, **style)
    axis.plot(x, mean, "_" if is_point else "-", color=colour, lw=1.2, ms=8, label=label)


def _long[T: (xr.Dataset, xr.DataArray)](result: T) -> T:
    """A result with the dims (row, column), and a `unit` for every row."""
    if (result["mean"] if isinstance(result, xr.Dataset) else result).ndim == 1:
        result = result.expand_dims(column=[None], axis=-1)
    return result if "unit" in result.coords else result.assign_coords(unit=result.time.isnull())


def _own[T: (xr.Dataset, xr.DataArray)](result: T, unit: object, column: int) -> T:
    """One unit's rows of one column of a long result."""
    row, last = (result["mean"] if isinstance(result, xr.Dataset) else result).dims
    is_own = result["unit"].to_index().isin([unit])
    return result.isel({row: is_own, last: min(column, result.sizes[last] - 1)})


def _in_order(curve: xr.Dataset) -> xr.Dataset:
    times = curve["time"]
    return curve.isel({times.dims[0]: times.to_index().argsort(kind="stable")})


def _join(axis: Axes, x: pd.Index, y: np.ndarray) -> None:
    """A thin line through some observations, if they are one series with no tied times."""
    series = pd.Series(y, x).dropna().sort_index()
    if len(series) > 1 and series.index.is_unique:
        axis.plot(series.index, series.to_numpy(), color="0.6", lw=0.7, zorder=1)


def _draw_panel(axis: Axes, curves: Curves, unit: object, column: int, names: AxisNames) -> str:
    """Returns the label of its x axis."""

    def along(result: xr.Dataset | xr.DataArray) -> tuple[pd.Index, str]:
        return abscissa(result["time"].to_index(), names.x, names.time_unit)

    prediction = _in_order(_own(curves.prediction, unit, column))
    t, caption = along(prediction)
    draw_bands(axis, t, prediction, "C0")
    if curves.data is not None and (points := _own(curves.data, unit, column)).count():
        size = 4 if len(points) < 400 else 1.5
        x = along(points)[0]
        axis.plot(x, points.values, ".", color="k", ms=size, label="data")
        if curves.fit is None:
            is_history = np.asarray(x <= t.min())
            _join(axis, x[is_history], points.values[is_history])
    if curves.fit is not None:
        fit = _in_order(_own(curves.fit, unit, column))
        s = along(fit)[0]
        if (is_beyond := np.asarray((s < t.min()) | (s > t.max()))).any():
            draw_bands(
                axis, s, fit.where(xr.DataArray(is_beyond, dims=fit["time"].dims)), "0.4", "fit"
            )
    if curves.doses is not None and len(given := along(_own(curves.doses, unit, 0))[0]):
        style: Style = {"color": "C3", "ms": 5, "transform": axis.get_xaxis_transform()}
        axis.plot(given, np.full(len(given), 0.02), "^", label="doses", **style)
    return caption


def plot_fit(curves: Curves, names: AxisNames, ax: Panels | None) -> Panels:
    """Draw a panel for each unit and column."""
    has_units = "unit" in curves.prediction.coords
    curves = Curves(
        prediction=_long(curves.prediction),
        data=None if curves.data is None else _long(curves.data),
        doses=None if curves.doses is None else _long(curves.doses),
        fit=None if curves.fit is None else _long(curves.fit),
    )
    mean = curves.prediction["mean"]
    units = mean["unit"].to_index().unique()
    last = str(mean.dims[1])
    width = mean.shape[1]
    if width == 1:
        across = columns_for(len(units))
    elif len(units) == 1:
        across = -(-width // 4)
    else:
        across = width * max(1, columns_for(len(units) * width) // width)
    axes = panels(len(units) * width, ax, across)
    for axis, (u, column) in zip(axes, np.ndindex(len(units), width), strict=True):
        caption = _draw_panel(axis, curves, units[u], column, names)
        title = title_of(units[u], names.unit or "unit") if has_units else None
        name_axes(axis, caption, column_name(names.y, last, mean[last].values[column]), title)
        space_ticks(axis)
    if ax is None and len(units) > 1:
        for column in range(width):
            share_heights(axes[column::width])
        if width == 1:
            label_outer(axes, across)
    add_legend(axes, ax is None)
    return as_returned(axes)


def _draw_autocorrelation(axis: Axes, x: np.ndarray, owner: np.ndarray) -> None:
    """Of values that are sorted by their unit, and then in time."""
    from matplotlib.ticker import MaxNLocator

    for lag in range(1, min(MOST_LAGS + 1, int(np.bincount(owner, minlength=1).max()))):
        products = (x[lag:] * x[:-lag])[owner[lag:] == owner[:-lag]]
        limit = 2 / np.sqrt(len(products))
        axis.bar(lag, 2 * limit, 1, -limit, color="C0", alpha=0.15)
        axis.vlines(lag, 0, products.mean() / np.mean(x**2), color="k")
    axis.axhline(0, color="0.6", lw=0.6)
    axis.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    name_axes(axis, "lag, in observations", "autocorrelation")


def plot_innovations(
    z: xr.DataArray, codes: np.ndarray, names: AxisNames, ax: Panels | None
) -> np.ndarray:
    """Draw innovations against time, their autocorrelation within units, and normal quantiles."""
    z = _long(z)
    last = str(z.dims[1])
    order = np.lexsort((z.time.to_index().factorize(sort=True)[0], codes))
    axes = panels(3 * z.shape[1], ax, 3, size=(3.4, 2.8))
    t, caption = abscissa(z.time.to_index(), names.x, names.time_unit)
    for column, (series, lags, quantiles) in enumerate(axes.reshape(-1, 3)):
        values = z.values[:, column]
        series.axhspan(-2, 2, color="C0", alpha=0.15, lw=0, label="± 2 sd under the model")
        series.plot(t, values, ".", color="k", ms=3, label="innovations")
        title = column_name(names.y, last, z[last].values[column])
        name_axes(series, caption, "standardised innovation", title)
        space_ticks(series)

        present = order[~np.isnan(values[order])]
        x = values[present]
        _draw_autocorrelation(lags, x, codes[present])

        quantiles.axline((0, 0), slope=1, color="C0", label="standard normal")
        quantiles.plot(special.ndtri((np.arange(len(x)) + 0.5) / len(x)), np.sort(x), "k.", ms=3)
        name_axes(quantiles, "normal quantile", "sorted innovation")
    add_legend(axes, ax is None)
    return axes.reshape(-1, 3)

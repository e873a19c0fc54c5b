"""The visual predictive check: percentiles of the data, against those of new units."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Integral
from typing import NamedTuple, cast

import numpy as np
import pandas as pd

from pmde._inputs.arrays import to_floats
from pmde._inputs.axes import preview
from pmde._inputs.calendars import TimeUnit
from pmde._inputs.clock import read_times
from pmde._inputs.draws import Draws
from pmde._inputs.labels import factorise, look_up, read_label_column
from pmde._inputs.tables import Table
from pmde._inputs.types import Data, Seed
from pmde._inputs.values import axes_of
from pmde._model.arguments import Request
from pmde._model.model import Model
from pmde._model.roles import ColumnRoles
from pmde._model.time.recursion import Recursion
from pmde._observations.observations import Observations
from pmde._plots.panels import MOST_PANELS, Panels, text_of, title_of
from pmde._plots.series import abscissa, column_name
from pmde._plots.vpc import Bins, Stratum, plot_check
from pmde._posterior.figures.showing import name_of
from pmde._posterior.populations.new_units import inquire
from pmde._posterior.populations.population import NewUnits

MOST_BINS = 10  # by default
MOST_TIMES = 24  # that are by default a bin each
FEWEST = 10  # observations that a default bin should hold; one of a single time needs half
SLACK = 0.35  # the share of a bin by which an edge may move
FAR_WIDER = 4  # for a gap that is so many times wider than those, an edge may move by half a bin
NEAR_ZERO = 0.4  # a typical value is no divisor if this share of its row's repeats is not positive


class Settings(NamedTuple):
    """The arguments of `Posterior.plot_vpc`."""

    bins: int | Data | None
    by: Hashable | Data | None
    along: Hashable | None
    new_units: NewUnits
    correction: str | None
    percentiles: Data
    prob: float
    draws: int
    seed: Seed
    ax: Panels | None
    show: bool


def _table(model: Model) -> Table | None:
    """The columns that `by` and `along` may name."""
    if not isinstance(model.form, Recursion):
        return model.sites.table
    covariates = model.form.problem.plan.covariates
    return None if covariates is None else Table("covariates", covariates)


def _column(name: str, column: Hashable, table: Table | None) -> pd.Index:
    if table is None or column not in table.frame:
        has = "no covariates" if table is None else f"the columns {preview(table.frame.columns)}"
        remedy = "Pass one label for each row." if name == "by" else "Fit with it in covariates."
        raise ValueError(f"{name} is {column!r}, but the fit has {has}. {remedy}")
    return pd.Index(table.frame[column])


def _read_times(model: Model, along: Hashable | None) -> tuple[pd.Index, str, TimeUnit | None]:
    """Each row's place along the x axis, and what that is."""
    table = _table(model)
    time_unit = model.sites.time_unit
    if not isinstance(model.form, Recursion):
        roles = ColumnRoles.of(model.sites.parts)
        along = roles.abscissa(model.sites.table.frame, along)
        time_unit = roles.times.get(along)
    elif along is None:
        return model.form.problem.plan.rows.labels, model.captions.x or "time", time_unit
    return read_times("along", _column("along", along, table)), text_of(along), time_unit


def _read_strata(model: Model, by: Hashable | Data | None) -> tuple[np.ndarray, list[str | None]]:
    """Each row's panel, and the panels' titles."""
    rows = model.frame.rows
    if by is None:
        return np.zeros(rows.size, int), [None]
    name = by if isinstance(by, str | int) else getattr(by, "name", None)
    labels = read_label_column("by", _column("by", by, _table(model)) if by is name else by)
    units = model.frame.units
    axes = axes_of(by)
    if axes and units.axis.covers(axes[0]) and len(labels) != rows.size:
        labels = labels[look_up(axes[0].labels, units.labels)[model.codes]]
    elif len(labels) != rows.size:
        raise ValueError(
            f"by has {len(labels)} labels for {rows.size} rows. Give the name of a column, one "
            "label for each row, or a Series that is indexed by unit."
        )
    else:
        replace(rows, seen=dict(rows.seen)).note("by", axes)
    codes, distinct = factorise(labels)
    if len(distinct) > MOST_PANELS:
        raise ValueError(
            f"by has {len(distinct)} labels, and each needs a panel with many observations. Group "
            "its values first, as with pd.qcut(column, 3)."
        )
    return codes, [title_of(label, name) for label in distinct]


def _numbers(times: pd.Index) -> np.ndarray:
    """Dates as nanoseconds."""
    is_dates = isinstance(times, pd.DatetimeIndex)
    return (times.as_unit("ns").asi8 if is_dates else times.to_numpy()).astype(float)


def _read_edges(raw: Data, times: pd.Index, time_unit: TimeUnit | None) -> np.ndarray:
    edges = abscissa(read_times("bins", raw), "", time_unit)[0]
    if isinstance(edges, pd.DatetimeIndex) != isinstance(times, pd.DatetimeIndex):
        raise TypeError("bins and the times of the fit are not both dates. Give edges like those.")
    if len(edges) < 2 or (np.diff(_numbers(edges)) <= 0).any():
        raise ValueError("bins must be a number of bins, or two or more edges in rising order.")
    return _numbers(edges)


def _binned(t: np.ndarray, bins: int | np.ndarray | None) -> np.ndarray:
    """Each time's bin, or −1. Equal times stay together. Counted bins are about equally full."""
    if isinstance(bins, np.ndarray):
        index = np.searchsorted(bins, t, "right") - 1 - (t == bins[-1])
        return np.where(index < len(bins) - 1, index, -1)
    distinct, index, counts = np.unique(t, return_inverse=True, return_counts=True)
    if bins is None and len(distinct) <= MOST_TIMES and counts.min(initial=FEWEST) >= FEWEST / 2:
        return index
    count = int(np.clip(len(t) // FEWEST, 2, MOST_BINS)) if bins is None else bins
    if count >= len(distinct):
        return index
    # Each edge goes to the widest gap near it, so that it parts no cluster of sampling times.
    before = np.cumsum(counts)[:-1] / len(t) * count
    gaps = np.diff(distinct)
    edges = []
    for k in range(1, count):
        distance = abs(before - k)
        near = np.flatnonzero(distance <= max(0.5, distance.min()))
        widths = gaps[near] / np.where(distance[near] <= SLACK, 1, FAR_WIDER)
        edges.append(near[np.lexsort((distance[near], -widths.round(12)))[0]])
    return np.searchsorted(np.unique(edges), index)


def _read_levels(settings: Settings) -> np.ndarray:
    percentiles = np.atleast_1d(to_floats("percentiles", settings.percentiles))
    is_rising = (np.diff(percentiles, prepend=0, append=100) > 0).all()
    if percentiles.shape != (3,) or not is_rising or percentiles[-1] <= 1:
        raise ValueError("percentiles must be three that rise from 0 to 100, such as (5, 50, 95).")
    if not 0 < settings.prob < 1:
        raise ValueError(f"prob must be between 0 and 1, such as 0.9, not {settings.prob!r}.")
    return percentiles


def _members(times: pd.Index, index: np.ndarray) -> list[np.ndarray]:
    """The rows of each bin that has any, in the order of their times."""
    order = np.argsort(_numbers(times))
    return [order[index[order] == i] for i in np.unique(index[index >= 0])]


def _corrected(
    times: pd.Index, y: np.ndarray, new: np.ndarray, members: list[np.ndarray], correction: str
) -> tuple[np.ndarray, np.ndarray]:
    """`y` and `new`, moved to the typical value of their bin. Rows in no bin are NaN."""
    typical = np.median(new, axis=0)
    in_bin = np.full(len(y), np.nan)
    for own in members:
        in_bin[own] = np.median(typical[own])
    if correction == "difference":
        shift = in_bin - typical
        return y + shift, new + shift
    is_near_zero = ((new <= 0).mean(axis=0) >= NEAR_ZERO) & ~np.isnan(in_bin)
    if is_near_zero.any():
        raise ValueError(
            "correction='ratio' divides by each observation's typical value, which is near or "
            f"below zero at the times {preview(times[is_near_zero].unique())}. Give bins edges "
            "that leave those times out, or pass correction='difference'."
        )
    factor = in_bin / typical
    return y * factor, new * factor


def _compare(
    times: pd.Index, y: np.ndarray, new: np.ndarray, members: list[np.ndarray], settings: Settings
) -> Bins:
    """The percentiles of `y` in each bin, and the bands of those of `new`."""
    percentiles = _read_levels(settings)
    simulated = np.array([np.percentile(new[:, own], percentiles, axis=1) for own in members])
    ends = 0.5 - settings.prob / 2, 0.5 + settings.prob / 2
    return Bins(
        firsts=times[[own[0] for own in members]],
        centres=times[[own[len(own) // 2] for own in members]],
        lasts=times[[own[-1] for own in members]],
        observed=np.array([np.percentile(y[own], percentiles) for own in members]).T,
        bands=np.quantile(simulated, ends, axis=2).swapaxes(1, 2),
    )


def _stratum(
    title: str | None,
    label: str,
    times: pd.Index,
    y: np.ndarray,
    new: np.ndarray,
    members: list[np.ndarray],
    settings: Settings,
) -> Stratum:
    if settings.correction is not None:
        y, new = _corrected(times, y, new, members, settings.correction)
        label = f"{label}, prediction-corrected"
    return Stratum(title, label, times, y, _compare(times, y, new, members, settings))


def plot(name: str, observations: Observations, draws: Draws, settings: Settings) -> Panels:
    """`Posterior.plot_vpc`."""
    model = observations.model
    percentiles = _read_levels(settings)
    if settings.correction not in (None, "ratio", "difference"):
        raise ValueError(
            f"correction is {settings.correction!r}. Pass 'ratio' for values that scale with the "
            "dose, such as concentrations, or 'difference' for values that shift with it."
        )
    inquiry = inquire(observations, Request(), True, None, draws, settings.new_units or True)
    times, caption, time_unit = _read_times(model, settings.along)
    times, caption = abscissa(times, caption, time_unit)
    codes, titles = _read_strata(model, settings.by)
    bins = settings.bins
    if isinstance(bins, Integral) and bins < 1:
        raise ValueError(f"bins is {bins}. Give a number of bins from 1 up, or their edges.")
    if not (bins is None or isinstance(bins, Integral)):
        bins = _read_edges(bins, times, time_unit)
    paths = inquiry.paths(settings.draws, settings.seed, settings.show)[0]
    y = observations.y
    new = paths.values.reshape(len(paths), *y.shape)
    last = str(paths.dims[-1]) if y.shape[1] > 1 else "column"
    columns = paths[last].values if y.shape[1] > 1 else [None]
    strata = []
    for code, j in np.ndindex(len(titles), y.shape[1]):
        rows = np.flatnonzero((codes == code) & ~np.isnan(y[:, j]))
        index = _binned(_numbers(times[rows]), cast(int | np.ndarray | None, bins))
        if members := _members(times[rows], index):
            label = column_name(name_of(name, model), last, columns[j])
            values = times[rows], y[rows, j], new[:, rows, j]
            strata.append(_stratum(titles[code], label, *values, members, settings))
    if not strata:
        raise ValueError("bins holds no observation. Give edges that span the times of the fit.")
    return plot_check(strata, y.shape[1], caption, percentiles, settings.prob, settings.ax)

"""The figure of a visual predictive check."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from pmde._plots.panels import (
    Panels,
    Style,
    add_legend,
    as_returned,
    columns_for,
    name_axes,
    panels,
    space_ticks,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Bins(NamedTuple):
    """The times that each bin's observations have, and their percentiles."""

    firsts: pd.Index
    centres: pd.Index
    lasts: pd.Index
    observed: np.ndarray  # (3 percentiles, bins)
    bands: np.ndarray  # (2 ends, 3 percentiles, bins)


class Stratum(NamedTuple):
    """One panel's observations of one output."""

    title: str | None
    label: str
    x: pd.Index
    y: np.ndarray
    bins: Bins


def _mark_bins(axis: Axes, bins: Bins) -> None:
    """A bar along the top for the times that each covers, unless each is a single time."""
    if bins.firsts.equals(bins.lasts):
        return
    axis.margins(y=0.08)
    style: Style = {"color": "0.5", "lw": 1, "ms": 4, "transform": axis.get_xaxis_transform()}
    for first, last in zip(bins.firsts, bins.lasts, strict=True):
        axis.plot([first, last], [0.975, 0.975], "|-", label="bins", **style)


def _draw(axis: Axes, stratum: Stratum, percentiles: np.ndarray, prob: float) -> None:
    _, centres, _, observed, bands = stratum.bins
    outer = f"{percentiles[0]:g}% and {percentiles[2]:g}%"
    middle = "median" if percentiles[1] == 50 else f"{percentiles[1]:g}%"
    for i, (name, colour, dashes) in enumerate(
        [(outer, "C0", "--"), (middle, "C1", "-"), (outer, "C0", "--")]
    ):
        style: Style = {
            "color": colour,
            "alpha": 0.3,
            "label": f"new units: {name}, {100 * prob:g}% band",
        }
        if len(centres) == 1:
            axis.vlines(centres, *bands[:, i], lw=12, **style)
        else:
            axis.fill_between(centres, *bands[:, i], lw=0, **style)
        style = {"color": "k", "lw": 1.3, "ms": 5, "zorder": 3, "label": f"data: {name}"}
        axis.plot(centres, observed[i], f".{dashes}", **style)
    size = 6 if len(stratum.y) < 400 else 4
    axis.plot(stratum.x, stratum.y, ".", color="0.3", alpha=0.5, ms=size, mew=0, label="data")
    is_outside = (observed < bands[0]) | (observed > bands[1])
    if is_outside.any():
        style = {"mfc": "none", "mec": "C3", "ms": 8, "mew": 1.3, "label": "outside its band"}
        axis.plot(centres[is_outside.nonzero()[1]], observed[is_outside], "o", **style)
    _mark_bins(axis, stratum.bins)


def plot_check(
    strata: Sequence[Stratum],
    outputs: int,
    caption: str,
    percentiles: np.ndarray,
    prob: float,
    ax: Panels | None,
) -> Panels:
    """Draw the strata, among which some `outputs` vary fastest."""
    columns = outputs if len(strata) > outputs > 1 else columns_for(len(strata))
    size = (8, 4.6) if len(strata) == 1 else (max(9 / columns, 3.2), 3.6 if columns < 4 else 2.6)
    axes = panels(len(strata), ax, columns, size=size)
    for axis, stratum in zip(axes, strata, strict=True):
        _draw(axis, stratum, percentiles, prob)
        name_axes(axis, caption, stratum.label, stratum.title)
        space_ticks(axis)
    add_legend(axes, ax is None)
    return as_returned(axes)

"""Users' labels as coordinates that netCDF can hold."""

import numpy as np
import pandas as pd
import xarray as xr


def plain_labels(labels: pd.Index) -> np.ndarray:
    """Labels of several levels or of mixed types as text, periods as dates, and dates in UTC."""
    if isinstance(labels, pd.PeriodIndex):
        labels = labels.to_timestamp()
    if isinstance(labels, pd.DatetimeIndex) and labels.tz is not None:
        labels = labels.tz_convert(None)
    if labels.dtype == object and labels.inferred_type != "string":
        parts = (x if isinstance(x, tuple) else [x] for x in labels)
        return np.array([", ".join(map(str, x)) for x in parts])
    return np.asarray(labels)


def savable(group: xr.Dataset) -> xr.Dataset:
    """`group` with `plain_labels` for its coordinates."""
    labels = {name: x for name, x in group.coords.items() if x.ndim == 1}
    return group.assign_coords(
        {name: (x.dims, plain_labels(x.to_index())) for name, x in labels.items()}
    )

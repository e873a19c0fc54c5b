"""One argument as a typed value: its numbers or its variable, and its labels."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
import pytensor.tensor as pt
import xarray as xr
from pymc.pytensorf import resolve_shapes
from pytensor.graph import Constant

from pmde._inputs.arrays import INTERPRETED, is_symbolic, to_floats, where


@dataclass(frozen=True, eq=False)
class Value:
    """One argument: a private copy of its numbers, or a variable."""

    name: str
    data: Any
    shape: tuple[int, ...]
    labels: pd.Index | None  # along the first axis
    dims: tuple[Any, ...] = ()  # of a DataArray

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self.shape)


def read_value(name: str, raw: Any, *, missing: bool = False) -> Value:
    """Read a coefficient."""
    if isinstance(raw, list | tuple) and any(map(is_symbolic, raw)):
        raw = pt.stack(raw)
    if isinstance(raw, Constant):
        raw = raw.data
    if is_symbolic(raw):
        data = pt.as_tensor(raw, allow_xtensor_conversion=True).astype("float64")
        shape = data.type.shape
        if None in shape:
            lengths = resolve_shapes(list(data.shape))
            shape = tuple(int(length.eval(mode=INTERPRETED)) for length in lengths)
        return Value(name, data, shape, None)
    labels = None
    if isinstance(raw, pd.Series | pd.DataFrame):
        labels = raw.index
    elif isinstance(raw, xr.DataArray) and raw.ndim:
        labels = raw.indexes.get(raw.dims[0])
    array = to_floats(name, raw, missing=missing)
    return Value(
        name, array, array.shape, labels, raw.dims if isinstance(raw, xr.DataArray) else ()
    )


def check_deviation(value: Value) -> None:
    """Refuse a negative standard deviation."""
    if not is_symbolic(value.data) and (value.data < 0).any():
        raise ValueError(
            f"{value.name} is negative{where(value.data < 0)}, but it is a standard deviation. "
            "Give zero or more."
        )

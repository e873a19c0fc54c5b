"""Lengths of time, which may be numbers or timedeltas."""

from datetime import timedelta

import numpy as np
import pandas as pd

from pmde._inputs.calendars import TimeUnit
from pmde._inputs.types import Data


def is_timedelta(raw: object) -> bool:
    """Whether `raw` is one or more timedeltas."""
    if isinstance(raw, list | tuple):
        return any(map(is_timedelta, raw))
    kind = getattr(getattr(raw, "dtype", None), "kind", None)
    return isinstance(raw, timedelta) or kind == "m"


def in_units(name: str, raw: Data, time_unit: TimeUnit | None) -> Data:
    """Timedeltas as multiples of the unit of time; anything else as it is."""
    if not is_timedelta(raw):
        return raw
    if time_unit is None or pd.isna(time_unit.duration):
        raise ValueError(
            f"{name} holds timedeltas, but the process has no time_unit of a fixed length. Give "
            "numbers, in the equation's unit of time."
        )
    spans = pd.to_timedelta(raw) if isinstance(raw, list | tuple | timedelta) else raw
    ratio = spans / time_unit.duration.to_timedelta64()
    return np.asarray(ratio) if isinstance(ratio, pd.Index) else ratio

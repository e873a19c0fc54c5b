"""Reading times, dates and durations as floats."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pmde._inputs.arrays import list_rows, read_column, to_floats


def read_time_unit(time_unit: Any) -> pd.Timedelta | None:
    """Check the `time_unit` argument."""
    if time_unit is None:
        return None
    problem = ValueError(
        f"time_unit must be a fixed, positive duration such as '1D', '1h' or '365.25D', not "
        f"{time_unit!r}. Months and years have no fixed length."
    )
    if isinstance(time_unit, int | float):
        raise problem
    try:
        duration = pd.Timedelta(time_unit)
    except ValueError as error:
        raise problem from error
    if not duration > pd.Timedelta(0):
        raise problem
    return duration


def read_times(name: str, raw: Any) -> pd.Index:
    """Read a column of integers, floats, dates or durations."""
    column = read_column(name, raw)
    if isinstance(column, pd.CategoricalIndex):
        column = column.astype(column.categories.dtype)
    if isinstance(column, pd.PeriodIndex):
        return column.to_timestamp()
    if column.inferred_type in ("date", "datetime"):
        aware = getattr(column[0], "tzinfo", None) is not None
        return pd.DatetimeIndex(pd.to_datetime(column, utc=aware))
    if column.inferred_type == "timedelta":
        return pd.TimedeltaIndex(column)
    if column.inferred_type == "integer":
        return column.astype(np.int64)
    if column.dtype.kind in "mM":
        return pd.Index(column.tolist()) if isinstance(column.dtype, pd.ArrowDtype) else column
    if column.inferred_type == "string" and pd.to_numeric(column, errors="coerce").isna().all():
        raise TypeError(
            f"{name} is text, such as {column[0]!r} in row 0. Convert it with pd.to_datetime and "
            "give the process a time_unit, or with pd.to_numeric."
        )
    return pd.Index(to_floats(name, column))


def _kind(times: pd.Index) -> str:
    if isinstance(times, pd.DatetimeIndex):
        return "dates with no time zone" if times.tz is None else "dates with a time zone"
    return "durations" if isinstance(times, pd.TimedeltaIndex) else "numbers"


@dataclass(frozen=True)
class Clock:
    """Measures times from an origin, which keeps large timestamps exact."""

    time_unit: pd.Timedelta | None
    discrete: bool
    origin: Any = 0
    kind: str | None = None

    def set_by(self, times: pd.Index, *, shift: bool = True) -> "Clock":
        """The clock for these data. Without `shift`, numbers keep their own zero."""
        exact = times.dtype.kind != "f" or self.discrete
        return replace(self, origin=times.min() if exact and shift else 0, kind=_kind(times))

    def measure(self, name: str, times: pd.Index) -> np.ndarray:
        """`times` as floats, in the unit of the equation."""
        kind = _kind(times)
        if kind != "numbers" and self.time_unit is None:
            raise ValueError(
                f"{name} holds {kind}, but the process has no time_unit. Say what one unit of time "
                "in the equation is, for instance time_unit='1D'."
            )
        if kind == "numbers" and self.time_unit is not None:
            raise ValueError(
                f"{name} holds numbers, but the process has a time_unit. Pass dates or timedeltas, "
                "or leave time_unit out."
            )
        if kind != self.kind:
            raise ValueError(f"{name} holds {kind}, but X holds {self.kind}. Convert it to match.")
        elapsed = times - self.origin
        t = np.asarray(elapsed if self.time_unit is None else elapsed / self.time_unit, float)
        if not self.discrete:
            return t
        between = np.abs(t - np.rint(t)) > 1e-9
        if between.any():
            raise ValueError(
                f"{name} falls between steps in {list_rows(between)}, but a StateSpace counts "
                "whole steps. Number the steps, drop a time zone whose clock changes with "
                "tz_localize(None), or use SDE for uneven times."
            )
        return np.rint(t)

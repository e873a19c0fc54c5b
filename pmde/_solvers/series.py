"""The names that `chain` takes from `pmde._jit.series`."""

from pmde._jit.series import spread_series, sum_series

__all__ = ["spread_series", "sum_series"]

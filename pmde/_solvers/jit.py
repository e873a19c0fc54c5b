"""The names that `chain` takes from `pmde._jit`."""

from pmde._jit import allocating, apart, inline, inner, kernel, only_if

__all__ = ["allocating", "apart", "inline", "inner", "kernel", "only_if"]

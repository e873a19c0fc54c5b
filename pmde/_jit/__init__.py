"""Compilation, and algebra on small matrices inside compiled loops."""

from pmde._jit.decorators import allocating, apart, helper, inline, inner, only_if
from pmde._jit.entry import Kernel, kernel
from pmde._jit.records import Floats, Ints, Workspace

__all__ = [
    "Floats",
    "Ints",
    "Kernel",
    "Workspace",
    "allocating",
    "apart",
    "helper",
    "inline",
    "inner",
    "kernel",
    "only_if",
]

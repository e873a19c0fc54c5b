"""The names that `chain` takes from `pmde._jit.small`."""

from pmde._jit.small import (
    add,
    add_product,
    assign,
    clear,
    local,
    multiply,
    natural,
    rescale,
    view,
    window,
)

__all__ = [
    "add",
    "add_product",
    "assign",
    "clear",
    "local",
    "multiply",
    "natural",
    "rescale",
    "view",
    "window",
]

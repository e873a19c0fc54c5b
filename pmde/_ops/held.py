"""A stop to the gradient. nutpie strips PyTensor's own from a graph before differentiating it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph import Apply, Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pmde._ops.arrays import module


class Held(Op):
    """A copy, with no gradient."""

    __props__ = ()

    def make_node(self, x: Any) -> Any:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return shapes

    def connection_pattern(self, node: Any) -> list[list[bool]]:
        return [[False]]

    def perform(self, node: Any, inputs: Sequence[np.ndarray], outputs: Any) -> None:
        outputs[0][0] = inputs[0].copy()


def held(x: Any) -> Any:
    """The value of an array or a variable."""
    return x if module(x) is np else Held()(x)


@register_funcify_default_op_cache_key(Held)
def _compile(op: Held, node: Any, **kwargs: Any) -> Any:
    def copy(x: np.ndarray) -> np.ndarray:
        return x.copy()

    return numba_njit(copy)

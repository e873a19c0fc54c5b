"""A stop to the gradient. nutpie strips PyTensor's own from a graph before differentiating it."""

from collections.abc import Sequence

import numpy as np
from numba.core.dispatcher import Dispatcher
from pytensor.graph import Apply, Op, Variable
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_default_op_cache_key

from pmde._ops.arrays import Tensor, module


class StopGradient(Op):
    """A copy, with no gradient."""

    __props__ = ()

    def make_node(self, x: Variable) -> Apply:
        return Apply(self, [x], [x.type()])

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> Sequence[tuple]:
        return shapes

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False]]

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[np.ndarray]]
    ) -> None:
        outputs[0][0] = inputs[0].copy()


def stop_gradient(x: Tensor) -> Tensor:
    """The value of an array or a variable."""
    return x if module(x) is np else StopGradient()(x)


@register_funcify_default_op_cache_key(StopGradient)
def _compile(op: StopGradient, node: Apply, **kwargs: object) -> Dispatcher:
    def copy(x: np.ndarray) -> np.ndarray:
        return x.copy()

    return numba_njit(copy)

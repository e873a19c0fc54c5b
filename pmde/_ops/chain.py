"""The chain solver's kernels as Ops. Each takes its kernel's arguments."""

from collections.abc import Callable, Sequence
from typing import Any

from pmde._ops.kernel import KernelOp, is_used, link
from pmde._solvers.chain import likelihood, pace, paths, smoother
from pmde._solvers.chain.system import IMPRECISE, Shape

# Beyond these a fixed build saves more, over a run of NUTS, than it takes to compile.
_FIXED_FROM_ROWS = 1000
_FIXED_TO_STATES = 10


class Likelihood(KernelOp):
    """The log density and its gradients, from one pass."""

    __props__ = ("sizes", "fixed")
    kernel = likelihood.likelihood
    results = "i1 f1 f2 f2 f2 f2"

    def __init__(self, sizes: Shape, rows: int) -> None:
        self.fixed = rows >= _FIXED_FROM_ROWS and sizes.n <= _FIXED_TO_STATES
        super().__init__(sizes)

    def native(self) -> Callable[..., Any]:
        if not self.fixed:
            return super().native()
        fast, general = link(self.kernel, self.sizes, fixed=True), link(self.kernel, self.sizes)

        def run(*arrays: Any) -> Any:
            results = fast(arrays)
            return general(arrays) if results[0][0] == IMPRECISE else results

        return run

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        if any(map(is_used, cotangents[2:])):
            return self.gradients(inputs, {})
        weight = cotangents[1][0]
        return self.gradients(
            inputs, {0: weight * outputs[2], 8: weight * outputs[3], 9: weight * outputs[4]}
        )


class Smooth(KernelOp):
    """Posterior draws of the states."""

    kernel = smoother.smooth
    results = "f1 f2 f2 f3"

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        return self.gradients(inputs, {})


class Arrange(KernelOp):
    """The rows' order."""

    kernel = pace.arrange
    results = "i1"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [shapes[0]]


class Pace(KernelOp):
    """Steps from times."""

    kernel = pace.pace
    results = "i1 f1 f2"


class Transitions(KernelOp):
    """The map into each row."""

    kernel = paths.transitions
    results = "i1 f2"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        n = self.sizes[0]
        return [(2,), (shapes[3][0], n * (2 * n + 1))]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        if not is_used(cotangents[1]):
            return self.gradients(inputs, {0: inputs[0].zeros_like()})
        return self.gradients(inputs, {0: _TransitionsReverse(self.sizes)(*inputs, cotangents[1])})


class _TransitionsReverse(KernelOp):
    kernel = paths.transitions_reverse
    results = "f2"


class Unfold(KernelOp):
    """States from standard normals."""

    kernel = paths.unfold
    results = "f2"

    def infer_shape(self, node: Any, shapes: Any) -> Any:
        return [shapes[2]]

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        gmoves, gz = _UnfoldReverse(self.sizes)(*inputs, outputs[0], cotangents[0])
        return self.gradients(inputs, {1: gmoves, 2: gz})


class _UnfoldReverse(KernelOp):
    kernel = paths.unfold_reverse
    results = "f2 f2"

"""The chain solver's kernels as Ops. Each takes its kernel's arguments."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from pmde._ops.kernel import KernelOp, is_used, link
from pmde._solvers.chain import likelihood, pace, paths, sites, smoother
from pmde._solvers.chain.system import IMPRECISE, Shape


def _deserves_fixed(sizes: Shape, rows: int) -> bool:
    """Whether a fixed build saves more, over a run of NUTS, than it takes to compile."""
    return rows >= 1000 and sizes.is_small


class Likelihood(KernelOp):
    """The log density and its gradients, from one pass."""

    __props__ = ("sizes", "fixed")
    kernel = likelihood.likelihood
    results = "i1 f1 f2 f2 f2 f2"
    like: ClassVar = {2: 0, 3: 8, 4: 9}

    def __init__(self, sizes: Shape, rows: int) -> None:
        self.fixed = _deserves_fixed(sizes, rows)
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


class Tilt(KernelOp):
    """The prior times Gaussian sites. The log integral and the mean have gradients."""

    __props__ = ("sizes", "fixed")
    kernel = sites.tilt
    results = "f1 f2 f2 f2 f3 f2 f2 f2"

    def __init__(self, sizes: Shape, rows: int) -> None:
        # A Laplace approximation takes about ten passes.
        self.fixed = _deserves_fixed(sizes, 10 * rows)
        super().__init__(sizes)

    def native(self) -> Callable[..., Any]:
        call = link(self.kernel, self.sizes, self.fixed)
        return lambda *arrays: call(arrays)

    def pullback(self, inputs: Sequence[Any], outputs: Sequence[Any], cotangents: Any) -> Any:
        if any(map(is_used, cotangents[2:])):
            return self.gradients(inputs, {})
        weight, pull = (
            cotangent if is_used(cotangent) else output.zeros_like()
            for cotangent, output in zip(cotangents[:2], outputs, strict=False)
        )
        back = self(*inputs[:10], np.array([1, 0]), inputs[11][:0], weight, pull, inputs[14])
        (c, g, w), (_, mean, variance, _, _, gvalues, gmoves, response) = inputs[7:10], back
        gap = mean - c
        known = {
            0: gvalues,
            6: gmoves,
            7: w * response - weight[0] * (g - w * gap),
            8: weight[0] * gap + response,
            9: -0.5 * weight[0] * (variance + gap**2) - response * gap,
        }
        return self.gradients(inputs, known)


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

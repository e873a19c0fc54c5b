"""The Ops behind `cov_func`, as functions of numbers or variables."""

from pmde._ops.arrays import Tensor, module
from pmde._ops.compiled import CompiledOp, Variables, is_used
from pmde._ops.sparse import LeastSquares, entry_places, least_squares
from pmde._solvers.covariance import products
from pmde._solvers.sparse.analysis import Plan, Size
from pmde._solvers.sparse.least_squares import LOSS, Solution

_UNSIZED = products.Unsized()


class Gram(CompiledOp[Tensor]):
    """Covariances along a chain."""

    function = products.gram

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Variables) -> Variables:
        return self.gradients(inputs, **_GramReverse(_UNSIZED).run(*inputs, *cotangents)._asdict())


class _GramReverse(CompiledOp[products.Chain]):
    function = products.gram_reverse


def gram(chain: products.Chain, rows: Tensor, columns: Tensor) -> Tensor:
    """`pmde._solvers.covariance.products.gram`."""
    return Gram(_UNSIZED).run(chain, rows, columns)


class _SampledProduct(CompiledOp[Tensor]):
    function = products.sampled_product


class Responses(LeastSquares):
    """(SᵀS)⁻¹ times many loads, with a gradient for S and for the loads."""

    sources, sinks = ("s", "loads"), ("x",)

    def pullback(self, inputs: Variables, outputs: Variables, cotangents: Variables) -> Variables:
        given, there, gx = self.named(inputs), Solution(*outputs), Solution(*cotangents).x
        if not is_used(gx):
            return self.gradients(inputs, s=given.s.zeros_like(), loads=given.loads.zeros_like())
        pattern = entry_places(given.starts, given.columns, given.position)
        back, product = self.again(inputs, loads=gx), _SampledProduct(_UNSIZED)
        gs = product(there.e, back.x, *pattern) + product(back.e, there.x, *pattern)
        return self.gradients(inputs, s=gs, loads=back.x)


def responses(plan: tuple[Size, Plan], s: Tensor, loads: Tensor) -> tuple[Tensor, Tensor]:
    """Each row of `loads` times (SᵀS)⁻¹, and whether the solve worked."""
    B = module(s, loads).zeros((loads.shape[0], len(plan[1].starts) - 1), dtype="float64")
    solution = least_squares(plan, s, B, loads=loads, op=Responses)
    return solution.x, solution.report[LOSS] < 1

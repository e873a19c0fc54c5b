"""The distribution of noisy readings of a process, with the process integrated out."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.raise_op import CheckAndRaise

from pmde._ops.chain import Likelihood
from pmde._ops.system import System, openings
from pmde._solvers.chain.system import Layout


class ChainRV(SymbolicRandomVariable):
    """Its inputs are a generator, then `values`, `sigma`, `offset`, `y`, `codes` and a layout."""

    name = "state_space"
    _print_name = ("StateSpace", "\\operatorname{StateSpace}")
    system: System  # with no values of its own
    rows: int


_improper = CheckAndRaise(
    NotImplementedError, "A prior with flat directions has no draws. Give the process a Start."
)


def _draw(system: System, column: bool, pinned: bool, rng: Any, *parameters: Any) -> Any:
    values, sigma, offset, y, codes, *arrays = parameters
    system, layout, (n, p, _, d, *_) = system.at(values), Layout(*arrays), system.shape
    rows, flat = layout.order.shape[0], 0.0

    def normals(*size: Any) -> Any:
        nonlocal rng
        rng, z = pt.random.normal(size=size, rng=rng, return_next_rng=True)
        return z

    if pinned:
        units = layout.leads.shape[0]
        fitted = system.draw(layout, y - offset, sigma, normals(rows, n), normals(units, d))
        flat = fitted[openings(layout)[:, None], system.flat]
    moves, possible = system.transitions(layout)
    states = system.unfold(layout, moves, normals(rows, n), flat)
    output = system.output(states, layout.inputs, codes, list(range(system.shape.blocks)))
    draw = pt.where(possible, output + offset + sigma * normals(rows, p), np.nan)
    if d and not pinned:
        draw = _improper(draw, False)
    draw = pt.specify_shape(draw, (pt.as_tensor(layout.order).type.shape[0], p))
    return rng, draw[:, 0] if column else draw


def readings_rv(
    system: System,
    layout: Layout,
    codes: Any,
    sigma: Any,
    offset: Any,
    y: Any,
    *,
    rows: int,
    column: bool,
) -> Any:
    """Return the random variable, of shape (rows,) if `column` and else (rows, p).

    `sigma` is (1 or rows, p), and `offset` broadcasts against (rows, p). A draw takes its diffuse
    states from their posterior given `y`, which is otherwise unused and may be None. Impossible
    coefficients have a log density of −inf, and draw NaN.
    """
    pinned = system.shape.d > 0 and y is not None
    if not pinned:
        y = np.zeros((1, 1))
    parameters = [pt.as_tensor(x) for x in (system.values, sigma, offset, y, codes, *layout)]
    inputs = [pt.random.shared_rng(seed=None), *parameters]
    inner = [x.type() for x in inputs]
    axes = [",".join(f"a{i}_{j}" for j in range(x.ndim)) for i, x in enumerate(parameters)]
    signature = f"[rng],({'),('.join(axes)})->[rng],({'r' if column else 'r,p'})"
    op = ChainRV(inner, list(_draw(system, column, pinned, *inner)), extended_signature=signature)
    op.system, op.rows = system.at(None), rows
    return op(*inputs)


@_logprob.register(ChainRV)
def _log_density(op: ChainRV, value: Any, rng: Any, *parameters: Any, **kwargs: Any) -> Any:
    values, sigma, offset, _, _, *layout = parameters
    y = value[0][:, None] if op.ndim_supp == 1 else value[0]
    arguments = op.system.at(values).arguments(Layout(*layout))
    off = np.zeros(1, np.int64)
    return Likelihood(op.system.shape, op.rows)(*arguments, y - offset, sigma, off)[1][0]


@_support_point.register(ChainRV)
def _zeros(op: ChainRV, rv: Any, rng: Any, *parameters: Any) -> Any:
    rows = Layout(*parameters[5:]).order.shape[0]
    return pt.zeros((rows, op.system.shape.p)[: op.ndim_supp])

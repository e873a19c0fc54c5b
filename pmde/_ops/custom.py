"""A PyMC distribution from a symbolic draw and a symbolic log density."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pymc.distributions.distribution import SymbolicRandomVariable, _support_point
from pymc.logprob.abstract import _logprob
from pytensor.raise_op import CheckAndRaise

#: Wraps the draw of a prior with flat directions, with False as its second argument.
improper = CheckAndRaise(
    NotImplementedError,
    "A prior with flat directions has no draws. Give the process a Start, or null='zero'.",
)


class GaussianRV(SymbolicRandomVariable):
    """Its inputs are a generator and then the parameters."""

    density: Callable[..., Any]
    shape: Callable[..., Any]


class StateSpaceRV(GaussianRV):
    """Readings or states of a process in time."""

    name = "state_space"
    _print_name = ("StateSpace", "\\operatorname{StateSpace}")


class GMRFRV(GaussianRV):
    """Readings or values of a field."""

    name = "gmrf"
    _print_name = ("GMRF", "\\operatorname{GMRF}")


def make_rv(
    kind: type[GaussianRV],
    parameters: Sequence[Any],
    draw: Callable[..., Any],
    density: Callable[..., Any],
    shape: Callable[..., Any],
    support: int | None = None,
) -> Any:
    """Return a random variable; each function takes the parameters last.

    `draw` first takes a function from a shape to new standard normals, and `density` the value.
    The density is joint over the last `support` axes, by default all.
    """
    inputs = [pt.random.shared_rng(seed=None), *map(pt.as_tensor, parameters)]
    inner = [x.type() for x in inputs]
    rng = inner[0]

    def normals(*size: Any) -> Any:
        nonlocal rng
        rng, z = pt.random.normal(size=size, rng=rng, dtype="float64", return_next_rng=True)
        return z

    value = draw(normals, *inner[1:])
    axes = [
        f"({','.join(f'a{i}_{j}' for j in range(x.ndim))})"
        for i, x in enumerate([value, *inner[1:]])
    ]
    axes[0] = axes[0] if support is None else f"({','.join('v' * support)})"
    signature = f"{','.join(['[rng]', *axes[1:]])}->[rng],{axes[0]}"
    op = kind(inner, [rng, value], extended_signature=signature)
    op.density, op.shape = density, shape
    return op(*inputs)


@_logprob.register(GaussianRV)
def _log_density(op: GaussianRV, value: Any, rng: Any, *parameters: Any, **kwargs: Any) -> Any:
    return pt.as_tensor(op.density(value[0], *parameters))


@_support_point.register(GaussianRV)
def _zeros(op: GaussianRV, rv: Any, rng: Any, *parameters: Any) -> Any:
    return pt.zeros(op.shape(*parameters))

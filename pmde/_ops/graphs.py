"""Substitution in graphs that hold random draws."""

from collections.abc import Sequence

import numpy as np
from pymc.distributions.distribution import support_point
from pytensor import Mode
from pytensor.graph import Variable
from pytensor.graph.traversal import toposort
from pytensor.graph.utils import MissingInputError
from pytensor.tensor.random.op import RNGConsumerOp


def substitute(graphs: Sequence[Variable], pairs: dict[Variable, Variable]) -> list[Variable]:
    """`graphs` with some variables replaced, copying only the nodes that depend on them.

    PyTensor's own functions may copy a draw apart from its next generator, which then has two users
    and is never advanced.
    """
    changed = dict(pairs)
    for node in toposort(graphs, blockers=pairs):
        if any(x in changed for x in node.inputs):
            copy = node.clone_with_new_inputs([changed.get(x, x) for x in node.inputs])
            changed.update(zip(node.outputs, copy.outputs, strict=True))
    return [changed.get(x, x) for x in graphs]


def at_support_point(x: Variable) -> np.ndarray | None:
    """`x` where a sampler would start, or None if that is not known."""
    draws = [node for node in toposort([x]) if isinstance(node.op, RNGConsumerOp)]
    try:
        for node in reversed(draws):  # the last first, so that the others stay in the graph
            rv = node.default_output()
            (x,) = substitute([x], {rv: rv.type.filter_variable(support_point(rv))})
        with np.errstate(all="ignore"):
            value = x.eval(mode=Mode("py", None))
    except (NotImplementedError, MissingInputError, TypeError, ValueError):
        return None
    return value if np.isfinite(value).all() else None

"""Substitution in graphs that hold random draws."""

from collections.abc import Sequence
from typing import Any

from pytensor.graph.traversal import toposort


def substitute(graphs: Sequence[Any], pairs: dict[Any, Any]) -> list[Any]:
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

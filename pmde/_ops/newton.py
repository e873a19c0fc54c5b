"""The search for a mode as an Op, around its inner graphs."""

from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core.dispatcher import Dispatcher
from pytensor.compile import Function
from pytensor.graph import Apply, Constant, Op, Variable, graph_replace
from pytensor.graph.traversal import ancestors, truncated_graph_inputs
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_njit,
    register_funcify_and_cache_key,
)

from pmde._jit.cache import fingerprint
from pmde._ops.sparse import FactorOf
from pmde._solvers.newton import search

#: A graph's own inputs, and its outputs.
Graph = tuple[list[Variable], list[Variable]]


class Newton(Op):
    """Takes the readings and then `arguments`, on which all graphs draw. It has no gradient."""

    def __init__(self, graphs: list[Graph], arguments: list[Variable]) -> None:
        self.graphs, self.arguments = graphs, arguments
        self._search: search.Step | None = None
        super().__init__()

    def __str__(self) -> str:
        return "Newton"

    def __getstate__(self) -> dict[str, object]:
        return {**self.__dict__, "_search": None}

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [pt.vector(dtype="int64"), pt.vector(dtype="float64")])

    def infer_shape(self, node: Apply, shapes: Sequence[tuple]) -> Sequence[tuple]:
        return [(1,), shapes[0]]

    def connection_pattern(self, node: Apply) -> list[list[bool]]:
        return [[False, False] for _ in node.inputs]

    def functions(self, mode: pytensor.Mode | str) -> list[Function]:
        """The graphs as PyTensor functions."""
        return [
            pytensor.function([*own, *self.arguments], outputs, mode=mode, on_unused_input="ignore")
            for own, outputs in self.graphs
        ]

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: list[list[np.ndarray]]
    ) -> None:
        if self._search is None:
            self._search = search.searcher(*self.functions(pytensor.Mode("py", "merge")))
        with np.errstate(all="ignore"):
            outputs[0][0], outputs[1][0] = self._search(*inputs)


def find_mode(y: Variable, terms: Graph, solve: Graph) -> tuple[Variable, Variable]:
    """The status and result of `pmde._solvers.newton.search.searcher`, as variables.

    Whatever the graphs compute without their own inputs is computed once, outside the search. A
    `FactorOf` the precisions becomes a graph of its own, so that several solves can share it.
    """
    own, outputs = [*terms[0], *solve[0]], [*terms[1], *solve[1]]
    outer = [
        x
        for x in truncated_graph_inputs(outputs, own)
        if x not in own and not (isinstance(x, Constant) and np.size(x.data) <= 2)
    ]
    inner = [x.type() for x in outer]
    outputs = graph_replace(outputs, dict(zip(outer, inner, strict=True)))
    results, factor, factorise = outputs[1:], pt.dvector(), list[Graph]()
    factors = (x for x in ancestors(results) if x.owner and isinstance(x.owner.op, FactorOf))
    if (kept := next(factors, None)) is not None:
        results, factorise = graph_replace(results, {kept: factor}), [(solve[0][2:], [kept])]
    graphs = [(terms[0], outputs[:1]), ([*solve[0], factor], results), *factorise]
    status, mode = Newton(graphs, inner)(y, *outer)
    return status[0], mode


@register_funcify_and_cache_key(Newton)
def _compile(op: Newton, node: Apply, **kwargs: object) -> tuple[Dispatcher, str | None]:
    parts = [numba_funcify_ensure_cache(f.maker.fgraph) for f in op.functions("NUMBA")]
    functions, keys = zip(*parts, strict=True)
    version = fingerprint(Path(__file__).parent, Path(search.__file__).parent)
    key = None if None in keys else sha256(f"{version}{keys}".encode()).hexdigest()
    return numba_njit(search.searcher(*functions), fastmath=False, error_model="numpy"), key

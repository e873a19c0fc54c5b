"""The search for a mode as an Op, around its inner graphs."""

from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from numba.core.dispatcher import Dispatcher
from pytensor.compile import Function
from pytensor.graph import Apply, Constant, Op, Variable, graph_replace
from pytensor.graph.traversal import ancestors, toposort, truncated_graph_inputs
from pytensor.link.numba.dispatch.basic import (
    numba_funcify_ensure_cache,
    numba_njit,
    register_funcify_and_cache_key,
)

from pmde._jit.cache import fingerprint
from pmde._ops.graphs import substitute
from pmde._ops.sparse import FactorOf
from pmde._solvers.newton import memory, search

#: A graph's own inputs, and its outputs.
Graph = tuple[list[Variable], list[Variable]]


class Newton(Op):
    """Takes the readings, a start, and `arguments`, on which all graphs draw. It has no gradient.

    If it `remembers`, it takes no start, but has the last mode for one.
    """

    def __init__(self, graphs: list[Graph], arguments: list[Variable], remembers: bool) -> None:
        self.graphs, self.arguments, self.remembers = graphs, arguments, remembers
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
            functions = self.functions(pytensor.Mode("py", "merge"))
            self._search = search.searcher(*functions)
            if self.remembers:
                self._search = memory.remembering(self._search, functions[0], memory.slot)
        with np.errstate(all="ignore"):
            outputs[0][0], outputs[1][0] = self._search(*inputs)


def find_mode(
    y: Variable, terms: Graph, solve: Graph, remembers: bool
) -> tuple[Variable, Variable]:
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
    status, mode = _search(graphs, inner, remembers, y, *outer)
    return status[0], mode


def _search(
    graphs: list[Graph], inner: list[Variable], remembers: bool, y: Variable, *outer: Variable
) -> list[Variable]:
    start = [] if remembers else [pt.as_tensor(np.zeros(0))]
    return Newton(graphs, inner, remembers).make_node(y, *start, *outer).outputs


def afresh(outputs: list[Variable]) -> list[Variable]:
    """The same values, by searches that remember nothing: to the last digit in any thread."""
    for node in reversed(list(toposort(outputs))):  # the last first, so the others stay in place
        if isinstance(op := node.op, Newton) and op.remembers:
            found = _search(op.graphs, op.arguments, False, *node.inputs)
            outputs = substitute(outputs, dict(zip(node.outputs, found, strict=True)))
    return outputs


def _slot(digest: float, size: int) -> np.ndarray:
    with numba.objmode(last="float64[::1]"):
        last = memory.slot(digest, size)
    return last


@register_funcify_and_cache_key(Newton)
def _compile(op: Newton, node: Apply, **kwargs: object) -> tuple[Dispatcher, str | None]:
    parts = [numba_funcify_ensure_cache(f.maker.fgraph) for f in op.functions("NUMBA")]
    functions, keys = zip(*parts, strict=True)
    version = fingerprint(Path(__file__).parent, Path(search.__file__).parent)
    key = None if None in keys else sha256(f"{version}{keys}{op.remembers}".encode()).hexdigest()
    jit = partial(numba_njit, fastmath=False, error_model="numpy")
    function = jit(search.searcher(*functions))
    if op.remembers:
        memory.forget()  # a sampler compiles at every run, so a seed repeats its draws
        function = jit(memory.remembering(function, functions[0], jit(_slot)))
    return function, key

"""PyTensor Ops and PyMC distributions: thin shells around the solvers."""

from importlib import import_module

from pytensor.compile import optdb
from pytensor.graph import FunctionGraph
from pytensor.graph.rewriting.basic import graph_rewriter


@graph_rewriter
def _register_with_jax(graph: FunctionGraph) -> None:
    """PyTensor runs this when it compiles for JAX, so that nobody else pays for importing it."""
    import_module("pmde._ops.jax")


optdb.register("pmde_register_with_jax", _register_with_jax, "jax", position=0)

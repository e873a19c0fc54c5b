"""Orders of elimination. Each takes a graph without loops, and gives every node's position."""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spilu


def minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    """SuperLU's multiple minimum degree order, with the hubs, which would slow it, put last.

    SciPy gives it only with a factor. That of a matrix whose diagonal dwarfs the rest, and from
    which all the rest is dropped, costs little.
    """
    degrees = np.diff(graph.indptr)
    is_hub = degrees > max(10 * np.median(degrees), len(degrees) ** 0.5)
    rest = graph[~is_hub][:, ~is_hub]
    matrix = sparse.csc_array(1e-30 * rest + sparse.eye_array(rest.shape[0]))
    matrix.indices, matrix.indptr = matrix.indices.astype(np.intc), matrix.indptr.astype(np.intc)
    options = {"SymmetricMode": True}
    factor = spilu(
        matrix, 0.5, 1, permc_spec="MMD_AT_PLUS_A", relax=1, panel_size=1, options=options
    )
    position = np.empty(len(degrees), np.int64)
    position[~is_hub], position[is_hub] = factor.perm_c, np.arange(rest.shape[0], len(degrees))
    return position


def fill_reducing(graph: sparse.csr_array) -> np.ndarray:
    """METIS's nested dissection, or minimum degree where pymetis is not installed."""
    if not graph.nnz:
        return np.arange(graph.shape[0])
    try:
        import pymetis
    except ImportError:
        return minimum_degree(graph)
    adjacency = pymetis.CSRAdjacency(graph.indptr, graph.indices)
    return np.asarray(pymetis.nested_dissection(adjacency)[1], np.int64)

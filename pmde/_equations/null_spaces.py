"""Null spaces, from an operator's structure and never from a threshold."""

from collections import Counter
from itertools import dropwhile
from typing import Any

import numpy as np
from scipy import linalg, sparse

from pmde._equations.domains import Difference, Domain, Graph, Grid
from pmde._equations.operators import gradient, hessian, laplacian
from pmde._equations.words import Word, expand
from pmde._inputs.arrays import read_matrix
from pmde._inputs.values import Value


def _constants(domain: Domain) -> sparse.csr_array:
    """An orthonormal basis of the functions that are constant on each connected component."""
    if isinstance(domain, Grid) and "dirichlet" in domain._boundaries:
        return sparse.csr_array((domain.size, 0))
    owner = domain._components() if isinstance(domain, Graph) else np.zeros(domain.size, int)
    return sparse.csr_array((np.bincount(owner)[owner] ** -0.5, (np.arange(domain.size), owner)))


def _polynomials(grid: Grid, degree: int) -> sparse.csr_array:
    """The constants, and the powers up to `degree` of each free axis."""
    constants = _constants(grid)
    powers = [
        grid._along(axis, np.linspace(-1, 1, n) ** power)
        for axis, n in enumerate(grid.shape)
        for power in range(1, min(degree + 1, n))
        if grid._boundaries[axis] == "free"
    ]
    if not powers or not constants.shape[1]:
        return constants
    return sparse.csr_array(np.linalg.qr(np.column_stack([np.ones(grid.size), *powers]))[0])


def known_null_space(words: list[list[Word]], domain: Domain) -> sparse.csr_array:
    """An orthonormal basis for the operators whose null space is known; else no columns."""

    def form(blocks: Any) -> set[frozenset[Word]]:
        return {frozenset(block) for block in blocks if block}

    def form_of(operator: Any) -> set[frozenset[Word]]:
        return form(expand(operator, domain, lambda value: value.data))

    # Weights on the rows change no null space.
    bare = [[tuple(dropwhile(lambda a: isinstance(a, Value), w)) for w in block] for block in words]
    found, every = form(bare), [word for block in bare for word in block]
    longest = max(map(len, every))
    if isinstance(domain, Grid):
        kinds = Counter(atom.kind if isinstance(atom, Difference) else "" for atom in every[0])
        if len(domain.shape) == len(every) == 1 and kinds and set(kinds) <= {"forward", "second"}:
            return _polynomials(domain, longest + kinds["second"] - 1)
        if found == form_of(hessian):
            return _polynomials(domain, 1)
        if found == form([(Difference(axis, "forward"),)] for axis in range(len(domain.shape))):
            return _constants(domain)
    closed = isinstance(domain, Graph) or "free" not in domain._boundaries
    if found == form_of(gradient) or (closed and longest and found == form_of(laplacian**longest)):
        return _constants(domain)
    return sparse.csr_array((domain.size, 0))


def read_null_basis(raw: Any, size: int) -> sparse.csr_array:
    """Orthonormalise a user's basis."""
    basis = read_matrix(
        "null_basis", np.reshape(raw, (-1, 1)) if np.ndim(raw) == 1 else raw
    ).toarray()
    lengths = np.linalg.norm(basis, axis=0)
    if (
        len(basis) != size
        or not lengths.all()
        or np.linalg.matrix_rank(basis / lengths) < basis.shape[1]
    ):
        raise ValueError(
            f"null_basis has shape {basis.shape}, but needs {size} rows and independent columns."
        )
    return sparse.csr_array(np.linalg.qr(basis)[0])


def pins(basis: sparse.csr_array) -> np.ndarray:
    """One node for each column, such that values there fix a member of the null space."""
    if np.diff(basis.indptr).max() <= 1:
        return np.asarray(abs(basis).argmax(axis=0)) if basis.shape[1] else np.zeros(0, int)
    return linalg.qr(basis.T.toarray(), mode="r", pivoting=True)[1][: basis.shape[1]]


def has_full_rank(matrix: sparse.csr_array) -> bool:
    """Whether the columns are independent, for a matrix whose entries are on one scale."""
    rows, columns = matrix.shape
    if columns == 0 or rows < columns:
        return columns == 0
    if columns <= 50:
        sizes = linalg.svdvals(matrix.toarray())
        return bool(sizes[-1] > 1e-11 * sizes[0])
    squares = linalg.eigvalsh((matrix.T @ matrix).toarray())
    return bool(squares[0] > 1e-14 * squares[-1])

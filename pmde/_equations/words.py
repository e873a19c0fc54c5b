"""An operator on a domain, multiplied out to stacked sums of products.

A *word* is a product of atoms: differences, a user's matrix, a graph's gradient or Laplacian, or a
coefficient with one value for each row. A *block* gives each of its words a scalar coefficient.
"""

from collections import Counter
from collections.abc import Callable
from itertools import combinations, groupby
from typing import Any

import numpy as np
from scipy import sparse

from pmde._equations.domains import Difference, Domain, Graph, Grid
from pmde._equations.operators import (
    Coefficient,
    Derivative,
    Expression,
    Named,
    Product,
    Stack,
    Sum,
    gradient,
    hessian,
    laplacian,
)
from pmde._inputs.values import Value

Word = tuple[Any, ...]
Block = dict[Word, Any]

_PLAIN = "plain"  # a derivative whose difference is not chosen until its powers are gathered


def _merge(terms: list[tuple[Word, Any]]) -> Block:
    block: Block = {}
    for word, coefficient in terms:
        runs = groupby(word, lambda atom: isinstance(atom, Difference))
        # Differences along separate axes commute.
        word = tuple(
            a for key, run in runs for a in (sorted(run, key=lambda d: d.axis) if key else run)
        )
        block[word] = block[word] + coefficient if word in block else coefficient
    return block


def _named(operator: Named, domain: Domain) -> list[Block]:
    if isinstance(domain, Graph):
        if operator == hessian:
            raise ValueError("hessian needs a Grid. On a graph, use laplacian for a thin plate.")
        return [{(operator,): 1.0}]
    seconds = [(Difference(axis, _PLAIN),) * 2 for axis in range(len(domain.shape))]
    faces = [
        [Difference(axis, kind) for kind in ("face", "wall")[: 1 + (boundary == "dirichlet")]]
        for axis, boundary in enumerate(domain._boundaries)
    ]
    if operator == laplacian:
        return [dict.fromkeys(seconds, 1.0)]
    if operator == gradient:
        return [{(face,): 1.0} for axis in faces for face in axis]
    mixed = [(a, b) for one, other in combinations(faces, 2) for a in one for b in other]
    return [{word: 1.0} for word in seconds] + [{word: 2**0.5} for word in mixed]


def _expand(operator: Expression, domain: Domain, bind: Callable[[Value], Any]) -> list[Block]:
    if isinstance(operator, Coefficient):
        value = operator.value
        return [{(value,): 1.0} if np.prod(value.shape) > 1 else {(): bind(value).sum()}]
    if isinstance(operator, Named):
        return _named(operator, domain)
    if isinstance(operator, Derivative):
        axes = list(domain._coords) if isinstance(domain, Grid) else []
        if operator.axis not in axes and (operator.axis is not None or len(axes) != 1):
            raise ValueError(
                f"operator holds {operator!r}, but the domain's axes are {axes}. Name one, as in "
                "D['x']; on a graph use laplacian or gradient."
            )
        axis = axes.index(operator.axis) if operator.axis else 0
        return [{(Difference(axis, operator.scheme or _PLAIN),): 1.0}]
    if isinstance(operator, Stack):
        return [block for part in operator.blocks for block in _expand(part, domain, bind)]
    if not isinstance(operator, Sum | Product):
        return [{(operator,): 1.0}]
    left, right = _expand(operator.left, domain, bind), _expand(operator.right, domain, bind)
    if isinstance(operator, Product):
        return [
            _merge([(u + v, a * b) for u, a in one.items() for v, b in other.items()])
            for one in left
            for other in right
        ]
    if len(left) != len(right):
        raise ValueError(
            f"operator adds {operator.left!r} and {operator.right!r}, which stack different "
            "numbers of blocks. To penalise both, put them in a list."
        )
    return [_merge([*a.items(), *b.items()]) for a, b in zip(left, right, strict=True)]


def _choose_differences(word: Word) -> Word:
    chosen: list[Any] = []
    for plain, run in groupby(word, lambda a: isinstance(a, Difference) and a.kind == _PLAIN):
        if not plain:
            chosen += run
            continue
        for axis, power in Counter(atom.axis for atom in run).items():
            chosen += [Difference(axis, "forward")] * (power % 2)
            chosen += [Difference(axis, "second")] * (power // 2)
    return tuple(chosen)


def expand(operator: Expression, domain: Domain, bind: Callable[[Value], Any]) -> list[Block]:
    """The operator's blocks, with scalar coefficients from `bind`."""
    blocks = _expand(operator, domain, bind)
    return [_merge([(_choose_differences(w), c) for w, c in block.items()]) for block in blocks]


def atom_matrix(atom: Any, domain: Domain) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix of an atom that is no coefficient, and which of its rows exist."""
    if isinstance(domain, Grid) and isinstance(atom, Difference):
        return domain._difference(atom)
    if isinstance(domain, Graph) and isinstance(atom, Named):
        matrix = domain._gradient()
        matrix = matrix if atom == gradient else sparse.csr_array(-matrix.T @ matrix)
    else:
        matrix = atom._matrix
    return matrix, np.ones(matrix.shape[0], bool)


def word_symbol(word: Word, domain: Domain) -> np.ndarray | None:
    """A word's eigenvalues, if the grid's sines and cosines are its eigenvectors."""
    if not isinstance(domain, Grid) or not all(isinstance(atom, Difference) for atom in word):
        return None
    symbol = np.ones(domain.size, complex)
    for atom in word:
        if (factor := domain._symbol(atom)) is None:
            return None
        symbol *= factor
    return symbol

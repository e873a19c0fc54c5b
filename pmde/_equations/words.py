"""An operator on a domain, multiplied out to stacked sums of products.

A *word* is a product of atoms: differences, fluxes, a user's matrix, a graph's gradient or
Laplacian, or a coefficient with one value for each row. A *block* gives each of its words a scalar
coefficient.
"""

from collections.abc import Callable
from itertools import combinations, groupby
from typing import Any

import numpy as np
from scipy import sparse

from pmde._equations.domains import Difference, Domain, Graph, Grid
from pmde._equations.fluxes import Flux
from pmde._equations.operators import (
    Coefficient,
    Derivative,
    Expression,
    Named,
    Operator,
    Product,
    Stack,
    Sum,
    gradient,
    hessian,
    laplacian,
)
from pmde._inputs.values import Value
from pmde._ops.arrays import Array

type Atom = Difference | Flux | Value | Expression
type Word = tuple[Any, ...]  # of atoms, whose kinds the domain settles
type Block = dict[Word, Array | float]
#: Gives a value's numbers, or the variable that stands for it.
type Bind = Callable[[Value], Array]

MOST_WORDS = 2000  # in an operator, once it is multiplied out
MOST_PRODUCTS = 100_000  # in one multiplication, before like words are gathered

_PLAIN = "plain"  # a derivative whose difference is not chosen until its powers are gathered


def _axis(atom: Atom) -> int:
    return atom.axis if isinstance(atom, Difference) else 0


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"operator multiplies out to {count:,} terms, and the limit is {most:,}. Lower its "
            "powers, or build its matrix yourself and pass that as an Operator."
        )


def _merge(terms: list[tuple[Word, Array | float]]) -> Block:
    block: Block = {}
    for word, coefficient in terms:
        runs = groupby(word, lambda atom: isinstance(atom, Difference))
        # Differences along separate axes commute.
        word = tuple(atom for _, run in runs for atom in sorted(run, key=_axis))
        block[word] = block[word] + coefficient if word in block else coefficient
    return block


def _named(operator: Named, domain: Domain) -> list[Block]:
    if isinstance(domain, Graph):
        if operator == hessian:
            raise ValueError("hessian needs a Grid. On a graph, use laplacian for a thin plate.")
        return [{(operator,): 1.0}]
    seconds: list[Word] = [(Difference(axis, _PLAIN),) * 2 for axis in range(len(domain.shape))]
    faces = [
        [Difference(axis, kind) for kind in ("face", "wall")[: 1 + (boundary == "dirichlet")]]
        for axis, boundary in enumerate(domain._boundaries)
    ]
    if operator == laplacian:
        return [dict.fromkeys(seconds, 1.0)]
    if operator == gradient:
        return [{(face,): 1.0} for axis in faces for face in axis]
    mixed: list[Word] = [
        (a, b) for one, other in combinations(faces, 2) for a in one for b in other
    ]
    return [{word: 1.0} for word in seconds] + [{word: 2**0.5} for word in mixed]


def _expand(operator: Expression, domain: Domain, bind: Bind) -> list[Block]:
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
        _check_count(sum(map(len, left)) * sum(map(len, right)), MOST_PRODUCTS)
        blocks = [
            _merge([(u + v, a * b) for u, a in one.items() for v, b in other.items()])
            for one in left
            for other in right
        ]
        _check_count(sum(map(len, blocks)), MOST_WORDS)
        return blocks
    if len(left) != len(right):
        raise ValueError(
            f"operator adds {operator.left!r} and {operator.right!r}, which stack different "
            "numbers of blocks. To penalise both, put them in a list."
        )
    return [_merge([*a.items(), *b.items()]) for a, b in zip(left, right, strict=True)]


def _choose_differences(word: Word) -> Word:
    """Pair the plain derivatives of each axis from the right; one left over is forward."""
    chosen: dict[int, Atom] = dict(enumerate(word))
    waiting: dict[int, int] = {}  # for each axis, the place of a derivative with no partner yet
    for i, atom in reversed(list(enumerate(word))):
        if not isinstance(atom, Difference):
            waiting = waiting if isinstance(atom, Value) else {}
            continue
        axis, partner = atom.axis, waiting.pop(atom.axis, None)
        if atom.kind != _PLAIN:
            continue
        if partner is None:
            chosen[i], waiting[axis] = Difference(axis, "forward"), i
        elif any(isinstance(between, Value) for between in word[i:partner]):
            chosen[i], chosen[partner] = Flux(axis, opens=False), Flux(axis, opens=True)
        else:
            chosen[i] = Difference(axis, "second")
            del chosen[partner]
    return tuple(chosen.values())


def expand(operator: Expression, domain: Domain, bind: Bind) -> list[Block]:
    """The operator's blocks, with scalar coefficients from `bind`."""
    blocks = _expand(operator, domain, bind)
    return [_merge([(_choose_differences(w), c) for w, c in block.items()]) for block in blocks]


def atom_matrix(atom: Atom, domain: Domain) -> tuple[sparse.csr_array, np.ndarray]:
    """The matrix of a user's atom or a graph's, and which of its rows exist."""
    if isinstance(domain, Graph) and isinstance(atom, Named):
        matrix = domain._gradient()
        matrix = matrix if atom == gradient else sparse.csr_array(-matrix.T @ matrix)
    else:
        assert isinstance(atom, Operator)
        matrix = atom._matrix
    return matrix, np.ones(matrix.shape[0], bool)


def word_symbol(word: Word, domain: Domain) -> np.ndarray | None:
    """A word's eigenvalues, if the grid's sines and cosines are its eigenvectors."""
    differences = [atom for atom in word if isinstance(atom, Difference)]
    if not isinstance(domain, Grid) or len(differences) < len(word):
        return None
    symbol = np.ones(domain.size, complex)
    for atom in differences:
        if (factor := domain._symbol(atom)) is None:
            return None
        symbol *= factor
    return symbol

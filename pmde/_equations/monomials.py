"""An operator on a domain, multiplied out to stacked sums of products.

A *monomial* is a product of atoms: the domain's differences, fluxes, a user's matrix, or a
coefficient with one value for each row. A *block* gives each of its monomials a scalar coefficient.
"""

from collections.abc import Callable
from itertools import groupby

import numpy as np

from pmde._domains.domain import PLAIN, Difference, Domain
from pmde._equations.fluxes import Flux
from pmde._equations.operators import (
    Coefficient,
    Derivative,
    Expression,
    Named,
    Product,
    Stack,
    Sum,
)
from pmde._inputs.values import Value
from pmde._ops.arrays import Tensor

type Atom = Difference | Flux | Value | Expression
type Monomial = tuple[Atom, ...]
type Block = dict[Monomial, Tensor | float]
#: Gives a value's numbers, or the variable that stands for it.
type Bind = Callable[[Value], Tensor]

MOST_MONOMIALS = 2000  # in an operator, once it is multiplied out
MOST_PRODUCTS = 100_000  # in one multiplication, before like monomials are gathered


def _axis(atom: Atom) -> int:
    return atom.axis if isinstance(atom, Difference) else 0


def _check_count(count: int, most: int) -> None:
    if count > most:
        raise ValueError(
            f"operator multiplies out to {count:,} terms, and the limit is {most:,}. Lower its "
            "powers, or build its matrix yourself and pass that as an Operator."
        )


def _merge(terms: list[tuple[Monomial, Tensor | float]], domain: Domain) -> Block:
    block: Block = {}
    for monomial, coefficient in terms:
        if domain._steps and domain._kept is None:  # differences along separate axes commute
            runs = groupby(monomial, lambda atom: isinstance(atom, Difference))
            monomial = tuple(atom for _, run in runs for atom in sorted(run, key=_axis))
        block[monomial] = block[monomial] + coefficient if monomial in block else coefficient
    return block


def _expand(operator: Expression, domain: Domain, bind: Bind) -> list[Block]:
    if isinstance(operator, Coefficient):
        value = operator.value
        return [{(value,): 1.0} if np.prod(value.shape) > 1 else {(): bind(value).sum()}]
    if isinstance(operator, Named):
        return [dict(block.items()) for block in domain._expand(operator.name)]
    if isinstance(operator, Derivative):
        axes = domain._derivative_axes()
        if operator.axis not in axes and (operator.axis is not None or len(axes) != 1):
            raise ValueError(
                f"operator holds {operator!r}, but the domain's axes are {axes}. Name one, as in "
                "D['x']; on a graph use laplacian or gradient."
            )
        axis = axes.index(operator.axis) if operator.axis else 0
        return [{(Difference(axis, operator.scheme or PLAIN),): 1.0}]
    if isinstance(operator, Stack):
        return [block for part in operator.blocks for block in _expand(part, domain, bind)]
    if not isinstance(operator, Sum | Product):
        return [{(operator,): 1.0}]
    left, right = _expand(operator.left, domain, bind), _expand(operator.right, domain, bind)
    if isinstance(operator, Product):
        _check_count(sum(map(len, left)) * sum(map(len, right)), MOST_PRODUCTS)
        blocks = [
            _merge([(u + v, a * b) for u, a in one.items() for v, b in other.items()], domain)
            for one in left
            for other in right
        ]
        _check_count(sum(map(len, blocks)), MOST_MONOMIALS)
        return blocks
    if len(left) != len(right):
        raise ValueError(
            f"operator adds {operator.left!r} and {operator.right!r}, which stack different "
            "numbers of blocks. To penalise both, put them in a list."
        )
    return [_merge([*a.items(), *b.items()], domain) for a, b in zip(left, right, strict=True)]


def _choose_differences(monomial: Monomial) -> Monomial:
    """Pair the plain derivatives of each axis from the right; one left over is forward."""
    chosen: dict[int, Atom] = dict(enumerate(monomial))
    waiting: dict[int, int] = {}  # for each axis, the place of a derivative with no partner yet
    for i, atom in reversed(list(enumerate(monomial))):
        if not isinstance(atom, Difference):
            waiting = waiting if isinstance(atom, Value) else {}
            continue
        axis, partner = atom.axis, waiting.pop(atom.axis, None)
        if atom.kind != PLAIN:
            continue
        if partner is None:
            chosen[i], waiting[axis] = Difference(axis, "forward"), i
        elif any(isinstance(between, Value) for between in monomial[i:partner]):
            chosen[i], chosen[partner] = Flux(axis, opens=False), Flux(axis, opens=True)
        else:
            chosen[i] = Difference(axis, "second")
            del chosen[partner]
    return tuple(chosen.values())


def expand(operator: Expression, domain: Domain, bind: Bind) -> list[Block]:
    """The operator's blocks, with scalar coefficients from `bind`."""
    blocks = _expand(operator, domain, bind)
    return [
        _merge([(_choose_differences(w), c) for w, c in block.items()], domain) for block in blocks
    ]


def monomial_symbol(monomial: Monomial, domain: Domain) -> np.ndarray | None:
    """A monomial's eigenvalues, if the grid's sines and cosines are its eigenvectors."""
    differences = [atom for atom in monomial if isinstance(atom, Difference)]
    return domain._symbol(differences) if len(differences) == len(monomial) else None

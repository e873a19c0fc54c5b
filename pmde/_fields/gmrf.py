"""A field's own values as a PyMC distribution."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from scipy import sparse

from pmde._equations.domains import Graph
from pmde._equations.operators import Expression, Operator, Product, Stack, Sum
from pmde._equations.values import current
from pmde._fields.fit import binder
from pmde._fields.term import FieldTerm, pin_weight
from pmde._ops.arrays import apply
from pmde._ops.custom import GMRFRV, improper, make_rv


def values_rv(term: FieldTerm, batch: tuple[int, ...] = ()) -> Any:
    """The values at the nodes, without `mean`.

    Under ``null="zero"``, the part in the null space is an independent normal, for the caller to
    take away: that makes the density proper on all the values.
    """
    shape, anchored = (*batch, term.domain.size), term.d and not term.is_flat

    def draw(normals: Any, *parameters: Any) -> Any:
        bind = binder(term.variables, parameters)
        z = normals(int(np.prod(batch)), term.stencil.shape[0])
        f, solved = term.unfold(bind, z if batch else z[0])
        if anchored:
            f += apply(term.basis, normals(term.d)) / pin_weight(term.rows(bind)[0])
        f = pt.specify_shape(pt.where(solved, f, np.nan).reshape(shape), shape)
        return improper(f, False) if term.d and term.is_flat else f

    def density(f: Any, *parameters: Any) -> Any:
        bind = binder(term.variables, parameters)
        total = term.log_density(bind, pt.specify_shape(f, (*[None] * (f.ndim - 1), shape[-1])))
        if anchored:
            anchor = pm.Normal.dist(0, 1 / pin_weight(term.rows(bind)[0]))
            total += pm.logp(anchor, apply(term.basis.T, f)).sum()
        return total

    parameters = [value.data for value in term.variables]
    return make_rv(GMRFRV, parameters, draw, density, lambda *_: shape, support=1)


def _width(operator: Any) -> int | None:
    """The columns of the rightmost matrix in an operator."""
    if isinstance(operator, Operator):
        return int(operator._matrix.shape[1])
    parts = (operator.right, operator.left) if isinstance(operator, Sum | Product) else ()
    return next(
        filter(None, map(_width, operator.blocks if isinstance(operator, Stack) else parts)), None
    )


class GMRF(pm.Continuous):
    """The multivariate normal distribution with density ∝ exp(−½‖Rf − u‖²).

    Its precision is RᵀR and its mean R⁺u. The log density includes every constant.

    Parameters
    ----------
    R
        A sparse or dense matrix, which may be rectangular. For one that depends on variables, pass
        an expression in `Operator`, such as ``tau * (1 - rho * Operator(W))``.
    u
        A scalar, or one value for each row of R.
    null_basis
        Columns that span R's null space, if it has one. The density is 1 along it, so there are
        then no draws.

    Examples
    --------
    >>> import numpy as np, pymc as pm
    >>> from pmde import GMRF
    >>> print(f"{pm.logp(GMRF.dist(2 * np.eye(2), 1), [0.5, 0.5]).eval():.4f}")
    -0.4516
    """

    @classmethod
    def dist(
        cls, R: Any, u: Any = 0, *, null_basis: Any = None, shape: Any = None, size: Any = None
    ) -> Any:
        """The distribution with no name and no model."""
        operator = R if isinstance(R, Expression) else Operator(R)
        if (n := _width(operator)) is None:
            raise ValueError("R holds no matrix. Wrap one in Operator, or use a Field on a domain.")
        lengths = size if shape is None else shape
        lengths = (
            [] if lengths is None else lengths if isinstance(lengths, list | tuple) else [lengths]
        )
        batch = tuple(int(current("shape", length)) for length in lengths)
        if shape is not None and batch[-1:] != (n,):
            raise ValueError(f"shape or dims give {batch}, but must end with R's {n} columns.")
        term = FieldTerm(
            operator, Graph(sparse.csr_array((n, n))), 1, forcing=u, null_basis=null_basis
        )
        return values_rv(term, batch if shape is None else batch[:-1])

"""The PyMC distribution for a user's own R."""

from typing import Any

import pymc as pm
from scipy import sparse

from pmde._equations.domains import Graph
from pmde._equations.operators import Expression, Operator, Product, Stack, Sum
from pmde._fields.field import Field
from pmde._fields.nodes import values_rv
from pmde._inputs.arrays import current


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
        given = tuple(int(current("shape", length)) for length in lengths)
        if shape is not None and given[-1:] != (n,):
            raise ValueError(f"shape or dims give {given}, but must end with R's {n} columns.")
        field = Field(operator, Graph(sparse.csr_array((n, n))), forcing=u, null_basis=null_basis)
        return values_rv(field._terms[0], lengths if shape is None else lengths[:-1])

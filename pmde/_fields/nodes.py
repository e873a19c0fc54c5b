"""A field's values at its nodes, as a random variable."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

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

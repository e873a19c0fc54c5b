"""The distribution of noisy readings of a process in time, with the process integrated out."""

from typing import Any

import numpy as np
import pytensor.tensor as pt

from pmde._ops.chain import Likelihood
from pmde._ops.custom import StateSpaceRV, improper, make_rv
from pmde._ops.system import System, openings
from pmde._solvers.chain.system import Layout


def readings_rv(
    system: System,
    layout: Layout,
    codes: Any,
    sigma: Any,
    offset: Any,
    y: Any,
    *,
    rows: int,
    column: bool,
) -> Any:
    """Return the random variable, of shape (rows,) if `column` and else (rows, p).

    `sigma` is (1 or rows, p), and `offset` broadcasts against (rows, p). A draw takes its diffuse
    states from their posterior given `y`, which is otherwise unused and may be None. Impossible
    coefficients have a log density of −inf, and draw NaN.
    """
    bare, (n, p, _, d, *_) = system.at(None), system.shape
    pinned = d > 0 and y is not None

    def draw(
        normals: Any, values: Any, sigma: Any, offset: Any, y: Any, codes: Any, *arrays: Any
    ) -> Any:
        system, layout = bare.at(values), Layout(*arrays)
        count, flat = layout.order.shape[0], 0.0
        if pinned:
            z = normals(count, n), normals(layout.leads.shape[0], d)
            flat = system.draw(layout, y - offset, sigma, *z)[
                openings(layout)[:, None], system.flat
            ]
        output = system.simulate(layout, codes, normals(count, n), flat)
        value = output + offset + sigma * normals(count, p)
        value = improper(value, False) if d and not pinned else value
        value = pt.specify_shape(value, (arrays[0].type.shape[0], p))
        return value[:, 0] if column else value

    def density(value: Any, values: Any, sigma: Any, offset: Any, *rest: Any) -> Any:
        arguments = bare.at(values).arguments(Layout(*rest[2:]))
        y, off = value[:, None] if column else value, np.zeros(1, np.int64)
        return Likelihood(bare.shape, rows)(*arguments, y - offset, sigma, off)[1][0]

    def shape(*parameters: Any) -> tuple[Any, ...]:
        return (parameters[5].shape[0], p)[: 2 - column]

    parameters = system.values, sigma, offset, y if pinned else 0.0, codes, *layout
    return make_rv(StateSpaceRV, parameters, draw, density, shape)

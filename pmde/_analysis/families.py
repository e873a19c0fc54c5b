"""Matérn, oscillator and spline processes in their usual parameters."""

from math import gamma, pi
from typing import Any

import pandas as pd

from pmde._equations.domains import Domain, Grid
from pmde._equations.operators import D, gradient, hessian, laplacian
from pmde._fields.field import Field
from pmde._inputs.arrays import is_symbolic, where
from pmde._inputs.values import read_value
from pmde._processes.linear import ODE


def _read(**named: Any) -> list[Any]:
    """The parameters, ready for arithmetic. A Series keeps its labels."""
    values = [read_value(name, raw) for name, raw in named.items()]
    for value in values:
        if not is_symbolic(value.data):
            bad = value.data < 0 if value.name == "amplitude" else value.data <= 0
            if bad.any():
                raise ValueError(f"{value.name} is not positive{where(bad)}. Check its value.")
    labelled = [value for value in values if value.labels is not None and value.ndim == 1]
    if labelled and any(v not in labelled and (v.ndim or is_symbolic(v.data)) for v in values):
        raise TypeError(
            f"{labelled[0].name} has labels, which cannot be matched with a variable or a plain "
            "array here. Pass its values in the order of the units or the nodes."
        )
    return [pd.Series(v.data, v.labels) if v in labelled else v.data[()] for v in values]


def _axes(domain: Any) -> int:
    if not isinstance(domain, Grid):
        raise TypeError(
            f"domain is a {type(domain).__name__}, but a length scale needs a Grid. On a graph, "
            "write Field(kappa**2 - laplacian, graph) or Field(gradient, graph)."
        )
    return len(domain.shape)


def matern(
    amplitude: Any,
    length_scale: Any,
    nu: float | None = None,
    domain: Domain | None = None,
    **options: Any,
) -> ODE | Field:
    """The Matérn process with standard deviation `amplitude`, and `length_scale` as in `pm.gp`.

    With κ = √(2ν)/length_scale, it is the `ODE` of (D + κ)^(ν + ½), which is exact. On a grid of d
    axes it is the `Field` of (κ² − Δ)^((ν + d/2)/2), which is Matérn for fine cells away from the
    boundary.

    Parameters
    ----------
    nu
        The smoothness. ν + d/2 must be whole, with d = 1 in time; the default makes it 2.
    domain
        A `Grid`, or None for time.
    options
        For `ODE` or `Field`, such as `mean`, `name` and `time_unit`.

    Examples
    --------
    >>> from pmde import kernels
    >>> kernels.matern(2, 1, nu=0.5).kernel([0], [0, 1]).round(3)
    array([[4.   , 1.472]])
    """
    d = 1 if domain is None else _axes(domain)
    nu = 2 - d / 2 if nu is None else nu
    if is_symbolic(nu) or not nu > 0 or (nu + d / 2) % 1:
        raise ValueError(
            f"nu is {nu}, but only a positive number with nu + {d / 2:g} whole has a sparse "
            f"precision. Use {1 - d % 2 / 2:g}, {2 - d % 2 / 2:g} and so on."
        )
    amplitude, length_scale = _read(amplitude=amplitude, length_scale=length_scale)
    order, kappa = round(nu + d / 2), (2 * nu) ** 0.5 / length_scale
    noise = amplitude * kappa**nu * (gamma(order) / gamma(nu) * (4 * pi) ** (d / 2)) ** 0.5
    if domain is None:
        return ODE((D + kappa) ** order, noise, **options)
    even = (kappa**2 - laplacian) ** (order // 2)
    return Field([kappa * even, gradient * even] if order % 2 else even, domain, noise, **options)


def oscillator(amplitude: Any, period: Any, quality: Any, **options: Any) -> ODE:
    """The `ODE` of D² + (ω/quality)·D + ω², with ω = 2π/period and standard deviation `amplitude`.

    `period` is the undamped one. A swing dies to 1/e in quality/π periods, and ``quality=0.5`` is
    critical damping. `options` go to `ODE`.
    """
    amplitude, period, quality = _read(amplitude=amplitude, period=period, quality=quality)
    omega = 2 * pi / period
    noise = amplitude * (2 * omega**3 / quality) ** 0.5
    return ODE(D**2 + omega / quality * D + omega**2, noise, **options)


def spline(
    amplitude: Any = 1,
    length_scale: Any = 1,
    order: int = 2,
    domain: Domain | None = None,
    **options: Any,
) -> ODE | Field:
    """The smoothing spline's prior: derivatives of `order` are white noise, and lower ones flat.

    Over one `length_scale`, the process strays from a polynomial by about `amplitude`; on d axes
    only their ratio, noise = amplitude/length_scale^(order − d/2), matters. Order 1 is a random
    walk or a membrane, and order 2 a cubic spline or a thin plate. Natural splines on a `Grid`
    need ``boundary="free"``. `options` go to `ODE` or `Field`.
    """
    d = 1 if domain is None else _axes(domain)
    if order not in range(1, 3 if d > 1 else 100):
        raise ValueError(
            f"order is {order!r}. Give a whole number from 1; on several axes, 1 or 2."
        )
    amplitude, length_scale = _read(amplitude=amplitude, length_scale=length_scale)
    noise = amplitude / length_scale ** (order - d / 2)
    if domain is None:
        return ODE(D**order, noise, **options)
    return Field({1: gradient, 2: hessian}.get(order, D**order), domain, noise, **options)

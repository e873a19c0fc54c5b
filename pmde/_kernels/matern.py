"""Matérn processes and fields of any smoothness."""

from math import gamma, pi
from typing import Any, cast

import numpy as np

from pmde._domains.domain import Domain
from pmde._domains.grid import Grid
from pmde._domains.mesh import Mesh
from pmde._equations.operators import D, gradient, laplacian
from pmde._inputs.arrays import is_symbolic
from pmde._inputs.limits import MOST_ORDER, check_size
from pmde._inputs.values import Value
from pmde._inputs.varying import Coefficient, text_of
from pmde._kernels.families import dimensions, power_law, read_positive
from pmde._kernels.rational import TOLERANCES, mixture
from pmde._model.field.equation import DomainEquation
from pmde._model.field.resolution import resolution_of
from pmde._processes.field import Field
from pmde._processes.linear import ODE, SDE
from pmde._processes.process import Process


def _times(factor: float, kappa: Value, power: float = 1) -> Value:
    return power_law("length_scale", factor, (kappa, power))


def _in_series(kappa: Value, noise: Value, nu: float, **options: Any) -> SDE:
    """A bank of first-order processes, whose sum passes through ⌊ν + ½⌋ lags of rate κ."""
    shifts, weights = mixture(nu, 1, TOLERANCES[0])
    n = int(nu + 0.5)
    m = len(shifts)
    size = len(shifts) + n
    A: list[list[Value | int]] = [[0] * size for _ in range(size)]
    for i, rate in enumerate([*np.sqrt(1 + shifts), *[1.0] * n]):
        A[i][i] = _times(-rate, kappa)
        for j in range(m) if i == m else [i - 1] * (i > m):
            A[i][j] = kappa
    sds = [power_law("noise", w**0.5, (noise, 1), (kappa, 0.5 - nu)) for w in weights]
    C = np.arange(size) >= (size - 1 if n else 0)
    return SDE(A, [*sds, *[0] * n], C=C * 1.0, **options)


def _as_fields(kappa: Value, noise: Value, nu: float, domain: Domain, **options: Any) -> Process:
    """A sum of fields, each with the precision (κ² − Δ)ⁿ((1 + t)κ² − Δ)."""
    d = dimensions(domain)
    terms = list[DomainEquation]()
    if options.get("forcing") is not None:
        raise ValueError("forcing needs nu + d/2 to be whole. Put the trend into mean instead.")
    n, fraction = divmod(nu + d / 2, 1)
    even = (_times(1, kappa, 2) - laplacian) ** int(n // 2)
    for t, w in zip(*mixture(nu, d, TOLERANCES[1]), strict=True):
        root = (1 + t) ** 0.5
        rows = [_times((1 + t) ** 0.5, kappa) * even, gradient * even]
        if n % 2:
            rows = [
                (_times(root, kappa, 2) - laplacian) * even,
                _times(root - 1, kappa) * gradient * even,
            ]
        sd = power_law("noise", w**0.5, (noise, 1), (kappa, 1 - fraction))
        (term,) = Field(rows, domain, sd, **options)._terms
        term.continues = bool(terms)
        options = options | {"mean": 0}
        terms.append(term)
    return Process(tuple(terms))


def matern(
    amplitude: Coefficient,
    length_scale: Coefficient,
    nu: float | None = None,
    domain: Grid | Mesh | None = None,
    **options: Any,
) -> Process:
    """Make a Matérn process, in time or on a domain.

    With κ = √(2ν)/length_scale, the process in time is the `ODE` of (D + κ)^(ν + ½), which is
    exact. In d dimensions it is the `Field` of (κ² − Δ)^((ν + d/2)/2), which is Matérn for fine
    cells away from the boundary. If the cells at the observations put the standard deviation off by
    over 15%, a warning gives its value.

    Parameters
    ----------
    amplitude
        The marginal standard deviation.
    length_scale
        The length scale, as in the Matérn covariance functions of `pm.gp`.
    nu
        The smoothness, a positive number. The default makes ν + d/2 equal 2, with d = 1 in time.
        Where that is not whole, the result is a rational approximation: an `SDE`, or a sum of a few
        fields. Its variance is right, and from a thousandth of `length_scale` on, its correlation
        is within 10⁻⁴ in time and 0.005 on a fine domain.
    domain
        A `Grid`, a `Mesh`, or None for time.
    **options
        Passed to `ODE` or `Field`, such as `mean`, `name` and `time_unit`.

    Returns
    -------
    Process
        A process in time, or a field if there is a `domain`.

    Examples
    --------
    >>> from pmde import kernels
    >>> kernels.matern(2, 1, nu=0.5).kernel([0], [0, 1]).round(3)
    array([[4.   , 1.472]])
    """
    d = 1 if domain is None else dimensions(domain)
    nu = 2 - d / 2 if nu is None else nu
    if is_symbolic(nu) or not nu > 0:
        raise ValueError(f"nu is {nu}, but must be a positive number. To learn it, compare a few.")
    check_size("nu", nu + d / 2, "orders", MOST_ORDER, "Use a smaller nu.")
    amplitude, length_scale = read_positive(domain, amplitude=amplitude, length_scale=length_scale)
    order = round(nu + d / 2)
    kappa = _times((2 * nu) ** 0.5, length_scale, -1)
    factor = (gamma(nu + d / 2) / gamma(nu) * (4 * pi) ** (d / 2)) ** 0.5
    noise = power_law("noise", factor, (amplitude, 1), (kappa, nu))
    is_whole = abs(order - nu - d / 2) < 1e-9
    if domain is None:
        return (
            ODE((D + kappa) ** order, noise, **options)
            if is_whole
            else _in_series(kappa, noise, nu, **options)
        )
    if is_whole:
        even = (_times(1, kappa, 2) - laplacian) ** (order // 2)
        operator = [kappa * even, gradient * even] if order % 2 else even
        field: Process = Field(operator, domain, noise, **options)
    else:
        field = _as_fields(kappa, noise, nu, domain, **options)
    terms = cast(tuple[DomainEquation, ...], field._terms)
    terms[0].resolution = resolution_of(length_scale, nu, domain)
    family = f"matern({text_of(amplitude)}, {text_of(length_scale)}, nu={nu:g})"
    for i, term in enumerate(terms, 1):
        term.family = family if is_whole else f"{family}[piece {i} of {len(terms)}]"
    return field

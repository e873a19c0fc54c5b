"""Ill-conditioned problems, against a dense GP in 150-digit arithmetic."""

import mpmath as mp
import numpy as np
import pymc as pm
import pytest
from oracle import value_and_gradient

from pmde import ODE, D


def exact_kernel(poles, flat):
    """The covariance of `flat` integrals of a process with distinct `poles`, by residues."""
    if flat:

        def pinned(s, t):
            s, t, m = min(s, t), max(s, t), flat - 1
            terms = (
                mp.binomial(m, j) * (t - s) ** (m - j) * s ** (m + j + 1) / (m + j + 1)
                for j in range(flat)
            )
            return mp.fsum(terms) / mp.factorial(m) ** 2

        return pinned
    # Parting repeated poles by 1e-20 changes nothing that a double can see.
    poles = [mp.mpc(p) * (1 + j * mp.mpf("1e-20")) for j, p in enumerate(poles)]
    weights = [
        1 / mp.fprod(p - q for q in poles if q is not p) / mp.fprod(-p - q for q in poles)
        for p in poles
    ]
    return lambda s, t: (
        mp.fsum(w * mp.exp(p * abs(s - t)) for w, p in zip(weights, poles, strict=True)).real
    )


def exact_problem(poles, flat, t, sigma, seed):
    """Readings drawn from the process, and their log density, posterior mean and variance."""
    t, k = [mp.mpf(x) for x in t], exact_kernel(poles, flat)
    K = mp.matrix([[k(a, b) for b in t] for a in t])
    total = K + mp.mpf(sigma) ** 2 * mp.eye(len(t))
    normals = mp.matrix(np.random.default_rng(seed).normal(size=len(t)))
    y = mp.matrix([float(x) for x in mp.cholesky(total) * normals])
    weights, logdet = total**-1, mp.log(mp.det(total))
    if flat:
        H = mp.matrix([[a**j / mp.factorial(j) for j in range(flat)] for a in t])
        information = H.T * weights * H
        weights -= weights * H * information**-1 * H.T * weights
        logdet += mp.log(mp.det(information))
    density = -((y.T * weights * y)[0] + logdet + (len(t) - flat) * mp.log(2 * mp.pi)) / 2
    mean = y - sigma**2 * weights * y
    variance = [sigma**2 - mp.mpf(sigma) ** 4 * weights[i, i] for i in range(len(t))]
    return (np.array(list(x), float) for x in (y, [density], mean, variance))


@mp.workdps(150)
def check(poles, flat, steps, share):
    operator = D**flat
    for pole in poles:
        if np.imag(pole) > 0:
            operator = operator * (D**2 - 2 * pole.real * D + abs(pole) ** 2)
        elif np.imag(pole) == 0:
            operator = operator * (D - pole)
    t = np.append(0, np.cumsum(steps))
    sigma = share * (1.0 if flat else float(exact_kernel(poles, 0)(0, 0)) ** 0.5)
    y, (density,), mean, variance = exact_problem(poles, flat, t, sigma, len(steps))
    with pm.Model() as model:
        posterior = ODE(operator, pm.Flat("noise")).observe("y", t, y, sigma)
    point = {"noise": np.array(1.0)}
    prediction = posterior.predict(idata=point)
    assert posterior.log_marginal_likelihood(point) == pytest.approx(density, rel=1e-6)
    assert value_and_gradient(model)(point)[0] == pytest.approx(density, rel=1e-6)
    np.testing.assert_allclose(prediction["mean"], mean, rtol=1e-6)
    np.testing.assert_allclose(prediction["sd"] ** 2, variance, rtol=1e-6)


STEPS = {
    "tiny": np.full(11, 1e-9),
    "fine": np.full(11, 1e-3),
    "huge": np.full(11, 1e4),
    "growing": np.geomspace(1e-9, 1e4, 14),
    "shrinking": np.geomspace(1e4, 1e-9, 14),
    "mixed": np.array([1e-9, 1, 0, 1e-5, 1e-2, 1e-2, 1e4, 1e-9, 0.3, 1e-7, 30]),
}
POLES = {
    **{f"order {n}": [-1.0] * n for n in range(1, 6)},
    "stiff": [-1e-4, -1.0, -1e4],
    "ringing": [-1e-5 + 1j, -1e-5 - 1j, -0.5 + 3j, -0.5 - 3j, -2.0],
}


@pytest.mark.parametrize("share", [0.1, 1e-7])
@pytest.mark.parametrize("steps", STEPS)
@pytest.mark.parametrize("poles", POLES)
def test_stationary(poles, steps, share):
    check(POLES[poles], 0, STEPS[steps], share)


@pytest.mark.parametrize(
    "steps", [np.geomspace(1e-9, 10, 14), [1e-9, 1e-9, 1, 0, 1e-6, 1, 2, 1, 3]]
)
@pytest.mark.parametrize("order", range(1, 6))
def test_diffuse_after_readings_that_nearly_coincide(order, steps):
    check([], order, steps, 0.1)


@pytest.mark.parametrize("poles", [[-1.1e-14, -1.0], [-1.0] * 7])
def test_the_stationary_start_waits_for_slow_and_repeated_modes(poles):
    check(poles, 0, [0.5, 3.0, 20.0], 0.1)


@pytest.mark.parametrize("order", [2, 4, 6])
def test_rounding_never_makes_an_undamped_mode_stationary(order):
    with pm.Model() as model:
        operator = (D**2 + pm.Flat("damping") * D + pm.Flat("stiffness")) * (D + 1) ** (order - 2)
        ODE(operator, 1.0).observe("y", [0.0, 1.0], [0.3, -0.2], 0.1)
    density = value_and_gradient(model)
    for stiffness in np.geomspace(1e-3, 1e3, 200):
        point = {"damping": np.array(0.0), "stiffness": np.array(stiffness)}
        assert density(point)[0] == -np.inf

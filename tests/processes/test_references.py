"""Other libraries and published values agree."""

import celerite2
import numpy as np
import pymc as pm
import pytest
import statsmodels.api as sm
from oracle import assert_close, random_case
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

from pmde import ODE, SDE, D, Start, StateSpace
from pmde._inputs.arrays import INTERPRETED


@pytest.mark.parametrize(
    "process",
    [
        ODE(D, 1469.1**0.5),
        SDE(0, 1469.1**0.5, start="diffuse"),
        StateSpace(1, 1469.1**0.5, start="diffuse"),
    ],
)
def test_nile_local_level(process):
    nile = sm.datasets.nile.load().data
    posterior = process.condition(nile.year, nile.volume, 15099**0.5)
    assert posterior.log_marginal_likelihood() == pytest.approx(-632.5456, abs=5e-5)


def test_statsmodels_smoother():
    rng = np.random.default_rng(0)
    c = random_case(0, 3, discrete=True).coefficients
    C, chol = rng.normal(size=(2, 3)), np.array([[0.5, 0], [0.3, 0.4]])
    y = rng.normal(size=(60, 2))
    y[20:35], y[5, 0], y[40, 1] = np.nan, np.nan, np.nan
    theirs = KalmanSmoother(2, 3, design=C, obs_cov=chol @ chol.T, transition=c["A"], tolerance=0)
    theirs["selection"], theirs["state_cov"] = np.eye(3), c["G"] @ c["G"].T
    theirs.bind(y)
    theirs.initialize_known(c["m0"], c["S0"] @ c["S0"].T)
    expected = theirs.smooth()

    process = StateSpace(c["A"], c["G"], C=C, start=Start(c["m0"], c["S0"]))
    posterior = process.condition(np.arange(60), y, chol=chol)
    states = posterior.predict(states=True)
    assert_close(posterior.log_marginal_likelihood(), expected.llf)
    assert_close(states["mean"], expected.smoothed_state.T)
    assert_close(states["sd"] ** 2, np.diagonal(expected.smoothed_state_cov))
    assert_close(np.nansum(posterior.one_step_ahead(), axis=1), expected.llf_obs)
    whole = ~np.isnan(y).any(axis=1)
    assert_close(posterior.innovations()[whole], expected.standardized_forecasts_error.T[whole])


@pytest.mark.parametrize("quality", [0.2, 3.0, 500.0])
def test_celerite_oscillator(quality):
    rng = np.random.default_rng(1)
    t, y, at = np.sort(rng.uniform(0, 50, 300)), rng.normal(size=300), np.linspace(-2, 55, 40)
    sigma, w, sd = rng.uniform(0.2, 0.5, 300), 2.3, 1.4
    gp = celerite2.GaussianProcess(
        celerite2.terms.SHOTerm(sigma=sd, w0=w, Q=quality), t, yerr=sigma
    )
    process = ODE(D**2 + w / quality * D + w**2, sd * np.sqrt(2 * w**3 / quality))
    posterior = process.condition(t, y, sigma)
    mean, variance = gp.predict(y, at, return_var=True)
    assert_close(posterior.log_marginal_likelihood(), gp.log_likelihood(y))
    assert_close(posterior.predict(at)["mean"], mean)
    assert_close(posterior.predict(at)["sd"] ** 2, variance)


@pytest.mark.parametrize(
    ("order", "family", "constant"),
    [(1, pm.gp.cov.Matern12, 2), (2, pm.gp.cov.Matern32, 4), (3, pm.gp.cov.Matern52, 16 / 3)],
)
def test_pymc_matern(order, family, constant):
    t, length = np.random.default_rng(2).uniform(0, 5, 12), 0.8
    rate = np.sqrt(2 * order - 1) / length
    process = ODE((D + rate) ** order, np.sqrt(constant * rate ** (2 * order - 1)))
    expected = family(1, length)(t[:, None]).eval(mode=INTERPRETED)
    np.fill_diagonal(expected, 1)  # pm.gp adds 1e-12 to squared distances
    assert_close(process.kernel(t), expected)
    y = np.sin(t)
    density = pm.logp(pm.MvNormal.dist(np.zeros(12), expected + 0.04 * np.eye(12)), y)
    assert_close(
        process.condition(t, y, 0.2).log_marginal_likelihood(), density.eval(mode=INTERPRETED)
    )


HOUSE = {"Ro": 0.017593, "Ri": 0.001984, "Cw": 169.597112, "Ci": 18.946350}


def house(Ro, Ri, Cw, Ci, noise=0.521344, wall=26.594539):
    return SDE(
        [[-(1 / Ro + 1 / Ri) / Cw, 1 / (Ri * Cw)], [1 / (Ri * Ci), -1 / (Ri * Ci)]],
        [noise, 0],
        B=[[1 / (Ro * Cw), 0], [0, 1 / Ci]],
        C=[0, 1],
        start=Start([wall, 26.7], 0.1),
        hold="linear",
    )


@pytest.mark.slow
def test_armadillo_house(reference):
    data = reference("armadillo.csv")[:-1]
    t, inputs = data.Time / 86400, data[["T_ext", "P_hea"]]
    published = house(**HOUSE).condition(t, data.T_int, 0.034325, inputs=inputs)
    assert published.log_marginal_likelihood() == pytest.approx(331.0576, abs=5e-5)

    guesses = {"Ro": 0.01, "Ri": 0.001, "Cw": 100, "Ci": 10, "noise": 1, "sigma": 0.1}
    with pm.Model():
        v = {name: pm.LogNormal(name, np.log(guess), 1) for name, guess in guesses.items()}
        sigma = v.pop("sigma")
        house(**v, wall=pm.Normal("wall", 26, 2)).observe("T", t, data.T_int, sigma, inputs=inputs)
        idata = pm.sample(random_seed=0, progressbar=False)
    for name, value in {**HOUSE, "noise": 0.521344, "sigma": 0.034325, "wall": 26.594539}.items():
        low, high = idata.posterior[name].quantile([0.05, 0.95])
        assert low < value < high, name

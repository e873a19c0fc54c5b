"""The manual's translations from statsmodels give its forecasts."""

import numpy as np
import pytest
from oracle import assert_close
from statsmodels.tsa.api import SARIMAX, VARMAX, DynamicFactor, UnobservedComponents

from pmde import DifferenceEquation, L, StateSpace, kernels

Y = np.random.default_rng(0).normal(size=(60, 2))
LEVEL, (C, S) = DifferenceEquation(1 - L, 0.3), 0.9 * np.array([np.cos(0.7), np.sin(0.7)])


def components(*parameters, **options):
    """With errors of sd 0.5."""
    model = UnobservedComponents(Y[:, 0], use_exact_diffuse=True, **options)
    return model, [0.25, *parameters]


def cycle():
    model, parameters = components(0.09, 0.7, 0.9, irregular=True, **CYCLE)
    model.ssm.initialize_stationary()  # its default is diffuse
    return model, parameters


CYCLE = {"cycle": True, "stochastic_cycle": True, "damped_cycle": True}
CASES = {
    "arima": (
        DifferenceEquation((1 - L) * (1 - 0.5 * L), 2, output=1 + 0.3 * L),
        0,
        lambda: (SARIMAX(Y[:, 0], order=(1, 1, 1), use_exact_diffuse=True), [0.5, 0.3, 4]),
    ),
    "level": (LEVEL, 0.5, lambda: components(0.09, level="local level")),
    "trend": (
        StateSpace([[1, 1], [0, 1]], [0.3, 0.1], C=[1, 0], start="diffuse"),
        0.5,
        lambda: components(0.09, 0.01, level="local linear trend"),
    ),
    "smooth": (
        DifferenceEquation((1 - L) ** 2, 0.1),
        0.5,
        lambda: components(0.01, level="smooth trend"),
    ),
    "seasonal": (
        LEVEL + DifferenceEquation(sum(L**j for j in range(12)), 0.1),
        0.5,
        lambda: components(0.09, 0.01, level="local level", seasonal=12),
    ),
    "harmonics": (
        LEVEL + kernels.seasonal(20, 0.1, harmonics=3),
        0.5,
        lambda: components(
            0.09, 0.01, level="local level", freq_seasonal=[{"period": 20, "harmonics": 3}]
        ),
    ),
    "cycle": (StateSpace([[C, S], [-S, C]], 0.3, C=[1, 0]), 0.5, cycle),
    "var": (
        StateSpace([[0.5, 0.2], [-0.1, 0.4]], [[1, 0], [0.3, 2]]),
        0,
        lambda: (VARMAX(Y, order=(1, 0), trend="n"), [0.5, 0.2, -0.1, 0.4, 1, 0.3, 2]),
    ),
    "factor": (
        StateSpace(0.8, 1, C=[[1.5], [-0.5]]),
        [0.5, 1],
        lambda: (DynamicFactor(Y, k_factors=1, factor_order=1), [1.5, -0.5, 0.25, 1, 0.8]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_forecasts(name):
    process, sigma, build = CASES[name]
    model, parameters = build()
    model.ssm.tolerance = 0  # or it stops updating the covariance early
    theirs = model.smooth(parameters).get_forecast(5)
    fit = process.condition(np.arange(60), model.endog.squeeze(), sigma)
    ours = fit.predict(np.arange(60, 65), pred_noise=True)
    assert_close(ours["mean"].values, theirs.predicted_mean)
    assert_close(ours["sd"].values, theirs.se_mean)

"""Results that are right by the manual but mislead: each warns, and its remedy does not."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from oracle import as_draws, assert_close

from pmde import ODE, D, Field, Grid, Start, kernels, laplacian

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

T = np.arange(12.0)
Y = np.sin(T)
BODY = ODE(D + 0.2, 0, forcing=1, hold="impulse")
PROCESSES = [ODE(D + 1, 1), Field(1 - laplacian, Grid({"t": T}))]


def test_a_dose_at_the_last_fitted_time():
    fit, left = BODY.condition([0, 12, 24], [100, 109, 10], 1, inputs=[100, 100, 0]), np.exp(-0.4)
    trough = 100 * (np.exp(-2.4) + np.exp(-4.8))
    with pytest.warns(UserWarning, match="is ignored.*a moment past"):
        assert_close(fit.predict([24, 26], inputs=[100, 0])["mean"][1], trough * left)
    assert_close(fit.predict([24 + 1e-9, 26], inputs=[100, 0])["mean"][1], (trough + 100) * left)


def test_two_doses_at_one_time():
    with pytest.warns(UserWarning, match="counts once.*their sum"):
        assert_close(BODY.simulate([0, 0, 5], inputs=[50, 50, 0])[..., 2], 50 / np.e)
    assert_close(BODY.simulate([0, 5], inputs=[100, 0])[..., 1], 100 / np.e)


def test_a_trough_and_a_dose_at_one_time():
    with pytest.raises(ValueError, match="for a trough, move the dose's row a moment later"):
        BODY.simulate([0, 5, 5], inputs=[100, 0, 100])
    found = BODY.simulate([0, 5, 5 + 1e-9], inputs=[100, 0, 100])
    assert_close(found, [100, 100 / np.e, 100 / np.e + 100])


@pytest.mark.parametrize("process", PROCESSES)
@pytest.mark.parametrize("method", ["predict", "sample"])
def test_a_prediction_without_the_fitted_offset(process, method):
    ask = getattr(process.condition(T, Y + 100, 0.1, offset=100), method)
    options = {"random_seed": 0} if method == "sample" else {}
    with pytest.warns(UserWarning, match="fitted with an offset"):
        found = ask(T, **options)
    assert found.equals(ask(T, offset=0, **options))


@pytest.mark.parametrize("process", PROCESSES)
def test_a_second_observe(process):
    with pm.Model():
        process.observe("a", T, Y, 0.1)
        with pytest.warns(UserWarning, match="separate realisation.*independent=True"):
            process.observe("b", T, Y, 0.1)
        process.observe("c", T, Y, 0.1, independent=True)
    with pm.Model():
        process.observe("a", T, Y, 0.1)


def test_an_infusion_under_the_default_start():
    def first(**options):
        return ODE(D + 0.2, 0, forcing=1, **options).simulate(T, inputs=10.0 * (T < 4))[0, 0, 0]

    with pytest.warns(UserWarning, match=r"run for ever.*Start\(0, 0\)"):
        assert_close(first(), 50)
    assert first(start=Start(0, 0)) == 0
    assert_close(first(start="stationary"), 50)


def test_a_spline_with_the_default_boundary():
    with pytest.warns(UserWarning, match="boundary='free'"):
        default = Field(D**2, Grid({"t": T}))
    assert (default.precision() != Field(D**2, Grid({"t": T}, "neumann")).precision()).nnz == 0
    assert Field(D**2, Grid({"t": T}, "free")).null_space().shape == (12, 2)


def test_a_range_that_the_cells_cannot_resolve():
    grid = Grid(dict.fromkeys("xy", np.arange(15)))
    with pytest.warns(UserWarning, match="sd is 0.56 of amplitude"):
        field = kernels.matern(1, 0.25, domain=grid)
    assert field.kernel([[7, 7]]).item() ** 0.5 == pytest.approx(0.56, abs=0.01)
    kernels.matern(1, 3, domain=grid)


def test_power_scaling_needs_the_joint_density():
    with pm.Model() as model:
        posterior = ODE(D + pm.LogNormal("rate"), 1).observe("y", T, Y, 0.1)
    draws = {"rate": np.random.default_rng(0).lognormal(-1, 0.3, (2, 50))}
    idata = pm.stats.compute_log_prior(az.from_dict({"posterior": draws}), model=model)
    with pytest.warns(UserWarning, match="per='all'"):
        posterior.compute_log_likelihood(idata)
    posterior.compute_log_likelihood(idata, per="all")
    assert_close(idata.log_likelihood["y"], posterior.log_marginal_likelihood(idata))
    assert az.psense(idata, group="likelihood")["rate"] > 0


def test_two_new_units_from_one_draw():
    def paths(**shape):
        with pm.Model():
            rate = pm.LogNormal.dist(pm.Normal("centre"), 1, **shape)
        process, unit = ODE(D + rate, 0, start=Start(1, 0, 0)), pd.Categorical(["p", "q"])
        return process.simulate([1, 1], as_draws(3, centre=0.0), unit=unit, random_seed=0).values

    with pytest.warns(UserWarning, match="same draw.*shape=2"):
        assert not np.diff(paths()).any()
    assert np.diff(paths(shape=2)).all()

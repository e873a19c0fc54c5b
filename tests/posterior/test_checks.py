"""Leave-one-out densities, innovations, and results on disk."""

import subprocess
import sys
import textwrap

import arviz as az
import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close, dense_fit, random_case, seeds
from scipy import special, stats

from pmde import ODE, SDE, D


def two_draws():
    return az.from_dict({"posterior": {"unused": np.zeros((1, 2))}})


@settings(max_examples=30)
@given(
    seeds,
    st.integers(1, 4),
    st.booleans(),
    st.sampled_from(["stationary", "diffuse"]),
    st.booleans(),
)
def test_leave_one_out_equals_dense_deletion(seed, n, discrete, start, correlated):
    case = random_case(seed, n, discrete, start)
    p, process, mean = case.y.shape[1], case.process(), case.coefficients["mean"]
    errors = (
        {"chol": np.eye(p) + np.tri(p, k=-1)}
        if correlated
        else {"sigma": case.coefficients["sigma"]}
    )
    whole, expected = dense_fit(process, case.t, case.y, mean=mean, **errors)[0], []
    for entry in np.flatnonzero(~np.isnan(case.y)):
        y = case.y.copy()
        y.flat[entry] = np.nan
        expected.append(whole - dense_fit(process, case.t, y, mean=mean, **errors)[0])
    idata = process.condition(case.t, case.y, **errors).compute_log_likelihood(two_draws())
    assert_close(idata.log_likelihood["y"][0, 1], expected)


@pytest.mark.parametrize("operator", [D + 1, D**2])
def test_one_step_densities_are_differences_of_marginal_likelihoods(operator):
    t, y = np.array([0, 0, 0.5, 2, 2.2, 3, 5]), np.array([1, 1.2, 0, np.nan, 2, 1, 0])
    process, order = ODE(operator, 0.8), [5, 0, 1, 3, 6, 2, 4]
    ahead = process.condition(t[order], y[order], 0.3).one_step_ahead().values[np.argsort(order)]
    totals = [dense_fit(process, t[:end], y[:end], 0.3)[0] for end in (4, 5, 6, 7)]
    assert_close(ahead[4:], np.diff(totals))
    pinning = [0, 2] if process.null_space(t).size else []
    assert np.flatnonzero(np.isnan(ahead)).tolist() == [*pinning, 3]


def test_pit_values_take_the_reading_out_of_the_parameters_too():
    """With a flat prior, an unknown level is a diffuse constant, whose PIT values are exact."""
    rng = np.random.default_rng(0)
    t, y = np.arange(12.0), rng.normal(size=12)
    exact = (ODE(D, 0) + ODE(D + 1, 1)).condition(t, y, 0.5)
    _, mean, covariance = dense_fit(ODE(D, 0) + ODE(D + 1, 1), t, np.append(np.nan, y[1:]), 0.5)
    assert_close(
        exact.loo_pit()[0], stats.norm.cdf(y[0], mean[0], np.sqrt(covariance[0, 0] + 0.25))
    )

    level = exact.predict([0], component=0).isel(time=0)
    normals = special.ndtri((rng.permutation(2000) + 0.5) / 2000).reshape(2, 1000)
    idata = az.from_dict(
        {"posterior": {"level": float(level["mean"]) + float(level["sd"]) * normals}}
    )
    with pm.Model():
        posterior = ODE(D + 1, 1, mean=pm.Flat("level")).observe("y", t, y, 0.5)
    np.testing.assert_allclose(posterior.loo_pit(idata), exact.loo_pit(), atol=1e-3)
    elpd = az.loo(posterior.compute_log_likelihood(idata), pointwise=True).elpd_i
    np.testing.assert_allclose(
        elpd, exact.compute_log_likelihood(two_draws()).log_likelihood["y"][0, 0], atol=1e-2
    )


@pytest.mark.slow
def test_compare_prefers_the_right_order():
    t = np.arange(150) * 0.2
    y = ODE(D**2 + 0.5 * D + 4, 2).simulate(t, sigma=0.1, random_seed=0).values.ravel()
    y[40:50], fits = np.nan, {}
    for name, operator in {"first": D + 0.5, "second": D**2 + 0.5 * D + 4}.items():
        with pm.Model():
            posterior = ODE(operator, pm.HalfNormal("push", 3)).observe("y", t, y, 0.1)
            fits[name] = posterior.compute_log_likelihood(
                pm.sample(300, random_seed=0, progressbar=False)
            )
    table = az.compare(fits)
    assert table.index.tolist() == ["second", "first"]
    assert az.loo(fits["second"]).n_data_points == 140


def test_other_log_likelihoods_are_kept():
    idata = two_draws()
    for name, y in [("a", [1, 2]), ("b", [1, np.nan]), ("a", [np.nan, 3])]:
        assert (
            ODE(D + 1, 1, name=name).condition([0, 1], y, 1).compute_log_likelihood(idata) is idata
        )
    assert idata.log_likelihood["a"].a_row.values.tolist() == [1]
    assert_close(idata.log_likelihood["b"][0, 0], [stats.norm.logpdf(1, scale=1.5**0.5)])


def test_a_reading_that_alone_pins_a_flat_direction_is_named():
    posterior = ODE(D, 1).condition([0, 1, 5], [1, 2, 3], 1, unit=["a", "a", "b"])
    with pytest.raises(ValueError, match="y in row 2 has no leave-one-out density"):
        posterior.compute_log_likelihood(two_draws())


MODEL = """
import arviz as az, numpy as np, pandas as pd, pymc as pm
from pmde import D, ODE
t = pd.date_range("2024-01-01", periods=8)
unit, y = ["a", "b"] * 4, np.where(np.arange(8) == 2, np.nan, np.sin(np.arange(8)))
with pm.Model(coords={"site": ["b", "a"]}) as model:
    process = ODE(D + pm.LogNormal("rate", dims="site"), 1, time_unit="1D")
    posterior = process.observe("y", t, y, 0.2, unit=unit, unit_dim="site")
"""


@pytest.mark.slow
def test_results_load_in_a_new_process_and_predict(tmp_path):
    here = {}
    exec(MODEL, here)
    idata = pm.sample(100, tune=200, model=here["model"], random_seed=0, progressbar=False)
    here["posterior"].compute_log_likelihood(idata).to_netcdf(tmp_path / "fit.nc")
    there = """
        idata = az.from_netcdf("fit.nc")
        prediction = posterior.predict(t[-2:] + pd.Timedelta("36h"), idata, unit=["a", "b"])
        prediction.assign(elpd=az.loo(idata).elpd).to_netcdf("prediction.nc")
    """
    subprocess.run([sys.executable, "-c", MODEL + textwrap.dedent(there)], cwd=tmp_path, check=True)
    loaded = az.from_netcdf(tmp_path / "prediction.nc")
    expected = here["posterior"].predict(loaded["time"].values, idata, unit=loaded["unit"].values)
    assert_close([loaded["mean"], loaded["sd"]], expected.to_dataarray(), 1e-14)
    assert_close(loaded["elpd"], az.loo(idata).elpd, 1e-14)


def test_correlated_errors_are_drawn_afresh_at_the_fitted_rows():
    t, chol = np.arange(4.0), np.array([[0.3, 0], [0.2, 0.4]])
    fit = SDE(-np.eye(2), 1).condition(t, np.sin(np.outer(t, [1, 2])), chol=chol)
    expected = fit.predict()["sd"] ** 2 + (chol**2).sum(axis=1)
    assert_close(fit.predict(pred_noise=True)["sd"] ** 2, expected)
    assert_close(fit.predict(pred_noise=True)["mean"], fit.predict()["mean"])

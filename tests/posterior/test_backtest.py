"""A backtest gives what a fit to the data up to each origin would have forecast."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, special, stats

import pmde
from pmde import ODE, SDE, D, Doses, Groups, Regression, Start, Varying
from pmde._inputs.draws import Draws
from pmde._posterior.checks.one_step import OneStep
from pmde._posterior.forecasts import forecasting, refitting

RNG = np.random.default_rng(0)
T = np.array([5, 0, 1, 2.5, 3, 4, 7, 8, 2.5, 0, 4, 8, 5, 1])
UNIT = np.array(list("aaaaaaaabbbbbb"))
TABLE = pd.DataFrame({"t": T, "g": UNIT, "x": np.cos(T), "w": RNG.uniform(1, 2, 14)})
Y = np.where(np.arange(14) == 12, np.nan, RNG.normal(size=14))
PAIR = np.c_[Y, RNG.normal(size=14)]
DECAY = ODE(D + 0.5, 1)
DRIVEN = ODE(D + 0.5, 1, forcing=1, start="stationary")
CHOL = np.array([[0.3, 0], [0.2, 0.1]])

# The process, X, y, and the further arguments of the fit.
CASES = {
    "repeats": (ODE(D**2, 1), T, Y, {"sigma": TABLE.w, "offset": TABLE.x}),
    "panel": (DRIVEN, T, Y, {"sigma": 0.3, "unit": UNIT, "inputs": TABLE.x}),
    "doses": (DECAY, T, Y, {"sigma": 0.3, "unit": UNIT, "doses": Doses([0.5, 6], 2)}),
    "windows": (DECAY, T, Y, {"sigma": 0.3, "unit": UNIT, "average": 1.5}),
    "outputs": (SDE(-np.eye(2), 1), T, PAIR, {"chol": CHOL, "unit": UNIT}),
    "border": (Regression("x") + ODE(D, 1).at("t", centered=True), TABLE, Y, {"sigma": 0.3}),
    "network": (
        Regression("x") + DRIVEN.at("t", by="g", inputs="x", weight="w"),
        TABLE,
        Y,
        {"sigma": 0.3, "offset": Varying("w")},
    ),
    "knots": (ODE(D**2, 1).at("t", knots=3), TABLE, Y, {"sigma": 0.3}),
    "outputs of a sum": (Regression("1") + DECAY.at("t", by="g"), TABLE, PAIR, {"chol": CHOL}),
}


@pytest.mark.parametrize("name", CASES)
def test_with_known_parameters_it_is_the_prediction_from_the_past(name, monkeypatch):
    monkeypatch.setattr(forecasting, "MOST_HELD", 4)
    process, X, y, options = CASES[name]
    found = process.condition(X, y, **options).backtest(horizon=3, origins=[5, 3, 8])
    series = "repeat" if name in ("repeats", "border", "knots") else "unit"
    assert found["mean"].dims == ("origin", "horizon", series, "output")[: y.ndim + 2]
    assert_allclose(found.time, [[7, 8, np.nan], [4, 5, 7], [np.nan] * 3])
    expected = np.full(found.to_dataarray().shape, np.nan)
    for i, origin in enumerate([5, 3]):
        past = process.condition(X, np.where(origin >= T, y.T, np.nan).T, **options)
        window = {"average": options["average"]} if "average" in options else {}
        mean, sd = past.predict(pred_noise=True, **window).to_dataarray().values
        table = np.array([mean, sd, y, stats.norm.logpdf(y, mean, sd)])
        for h, time in enumerate(found.time.values[i]):
            for row in np.flatnonzero(time == T):
                expected[:, i, h, int(UNIT[row] == "b")] = table[:, row]
    assert list(found) == ["mean", "sd", "observed", "log_density"]
    assert_allclose(found.to_dataarray(), expected, 1e-8, 1e-10)


@pytest.mark.parametrize("name", ["panel", "outputs"])
def test_a_transform_applies_to_the_forecasts_and_the_observations(name, monkeypatch):
    monkeypatch.setattr(forecasting, "MOST_HELD", 4)
    process, X, y, options = CASES[name]
    fit = process.condition(X, y, **options)
    plain = fit.backtest(horizon=3, origins=[5, 3])
    asked = {"transform": np.exp, "quantiles": [0.05, 0.5], "above": 2}
    found = fit.backtest(horizon=3, origins=[5, 3], **asked)
    exact = stats.lognorm(plain["sd"], scale=np.exp(plain["mean"]))
    assert found["quantiles"].dims == ("quantile", *plain["mean"].dims)
    assert_allclose(found["quantiles"].sel(quantile=0.05), exact.ppf(0.05), 1e-6)
    assert_allclose(found["quantiles"].sel(quantile=0.5), exact.median(), 1e-6)
    assert_allclose([found["mean"], found["sd"]], [exact.mean(), exact.std()], 1e-5)
    assert_allclose(found["above"], exact.sf(2), 1e-8)
    assert found["observed"].equals(np.exp(plain["observed"]))
    assert found["log_density"].equals(plain["log_density"])


@pytest.mark.parametrize("name", CASES)
def test_the_filter_gives_the_ratio_of_two_evidences(name):
    process, X, y, options = CASES[name]
    whole = process.condition(X, y, **options)._observations
    past = process.condition(X, np.where(T <= 4, y.T, np.nan).T, **options)
    times, steps = np.unique(T, return_inverse=True)
    ends = times.searchsorted([4, 8])
    evidences = forecasting.Evidences(OneStep(whole), steps, ends, Draws(None))
    early, late = (evidences(forecasting.Past(end, whole), [0]) for end in ends)
    expected = process.condition(X, y, **options).log_marginal_likelihood()
    assert_allclose(late - early, expected - past.log_marginal_likelihood(), 1e-8)


@pytest.mark.parametrize(
    "dates",
    [
        pd.period_range("2020-01", periods=20, freq="M"),
        pd.date_range("2020", periods=20, freq="MS", tz="Europe/Oslo"),
    ],
)
def test_dates_and_the_default_origins(dates):
    y = np.append(np.sin(np.arange(18)), [np.nan] * 2)
    fit = ODE(D + 1, 1, time_unit="MS").condition(dates, y, 0.3)
    found = fit.backtest()
    assert found.indexes["origin"].equals(dates[14:17])
    assert found.time.dtype.kind == "M"
    assert_allclose(found["log_density"][:, 0], fit.one_step_ahead()[15:18])
    assert fit.backtest(origins=dates[15]).identical(found.isel(origin=[1]))


# A random walk whose noise has an exponential prior, for which a grid gives exact answers.

TIMES = np.arange(60.0)
WALK = np.cumsum(RNG.normal(size=60)) + RNG.normal(0, 0.5, 60)
NOISES = np.geomspace(0.05, 60, 500)


def on_a_grid(y, origin):
    """The noises' probabilities, and at each of them the level's mean and variance."""
    logs = np.log(NOISES) - NOISES / 3
    mean = y[0]
    variance = 0.25
    for value in y[1 : origin + 1]:
        variance = variance + NOISES**2
        logs = logs + stats.norm.logpdf(value, mean, np.sqrt(variance + 0.25))
        gain = variance / (variance + 0.25)
        mean = mean + gain * (value - mean)
        variance = 0.25 * gain
    return special.softmax(logs), mean, variance


def walk(y, extra=lambda: None):
    """The fit, and draws that are the quantiles of its exact posterior."""
    with pm.Model():
        fit = ODE(D, pm.Exponential("noise", 1 / 3)).observe("y", TIMES, y, 0.5)
        extra()
    weights = on_a_grid(y, len(y))[0]
    noises = np.interp(np.arange(0.5, 2000) / 2000, weights.cumsum() - weights / 2, NOISES)
    return fit, az.from_dict({"posterior": {"noise": noises[None]}})


def check_exact(found, y, tolerance):
    for origin in found.origin.values.astype(int):
        weights, means, variances = on_a_grid(y, origin)
        sds = np.sqrt(variances + NOISES**2 * found.horizon.values[:, None] + 0.25)
        mean = weights @ means
        sd = np.sqrt((sds**2 + (means - mean) ** 2) @ weights)
        own = found.sel(origin=origin)
        density = stats.norm.pdf(own["observed"].values[:, None], means, sds) @ weights
        assert_allclose((own["mean"] - mean) / sd, 0, 0, tolerance)
        assert_allclose(own["sd"], sd, tolerance)
        assert_allclose(own["log_density"], np.log(density), 0, 3 * tolerance)
        if "quantiles" in own:
            below = stats.norm.cdf(own["quantiles"].values[..., None], means, sds) @ weights
            assert_allclose(below - own["quantile"].values[:, None], 0, 0, tolerance / 2)


def test_weights_take_the_later_data_out_of_the_parameters():
    y = WALK + np.where(TIMES == 56, 3, 0)
    fit, idata = walk(y)
    found = fit.backtest(idata, horizon=2, origins=[50, 53, 57], quantiles=[0.05, 0.7])
    assert not found.refitted.any()
    check_exact(found, y, 0.005)
    assert found["sd"][2, 0] > 1.05 * found["sd"][1, 0]  # once it has seen the jump


@pytest.mark.slow
def test_changing_the_data_after_an_origin_does_not_move_its_forecast():
    y = WALK + np.where(TIMES > 42, RNG.normal(0, 15, 60), 0)
    fit, idata = walk(y)
    options = {"horizon": 2, "origins": [12, 30, 40], "random_seed": 0}
    found = fit.backtest(idata, **options)
    assert found.refitted.all()
    check_exact(found, WALK, 0.02)
    assert found.identical(fit.backtest({"noise": 20.0}, **options))


def population(t, unit, y):
    with pm.Model(coords={"unit": range(6)}):
        centre = pm.Normal("centre", 0, 2)
        level = pm.Normal("level", centre, pm.LogNormal("spread", 0, 0.3), dims="unit")
        pm.Potential("penalty", -(centre**2))
        process = ODE(D + pm.LogNormal("rate", -1, 0.5), 0.5, mean=level)
        fit = process.observe("y", t, y, pm.LogNormal("sigma", -1, 0.3), unit=unit, unit_dim="unit")
        return fit, pmde.approximate(integrate="level", random_seed=0, progressbar=False)


@pytest.mark.slow
@pytest.mark.long
def test_a_panel_agrees_with_real_refits():
    unit, t = np.divmod(np.arange(120), 20)
    y = ODE(D + 0.4, 0.5).simulate(t, unit=unit, sigma=0.3, random_seed=0).values[0, 0] + unit / 2
    fit, idata = population(t, unit, y)
    found = fit.backtest(idata, horizon=3, origins=[6, 8, 16], integrate="level", random_seed=1)
    for origin in found.origin.values:
        is_past = t <= origin
        past, draws = population(t[is_past], unit[is_past], y[is_past])
        at = np.repeat(origin + np.arange(1, 4), 6)
        expected = past.predict(at, draws, unit=np.tile(range(6), 3), pred_noise=True)
        mean, sd = expected.to_dataarray().values.reshape(2, 3, 6)
        assert_allclose((found["mean"].sel(origin=origin) - mean) / sd, 0, 0, 0.05)
        assert_allclose(found["sd"].sel(origin=origin), sd, 0.05)


def binomial(sizes):
    return lambda f: pm.Binomial.dist(sizes, logit_p=f)


@pytest.mark.parametrize(
    "sizes", [3000, pytest.param(np.array([30, 4, 5, 6, 3, 8, 900, 2]), marks=pytest.mark.slow)]
)
def test_under_a_likelihood_the_density_and_the_moments_are_those_of_new_counts(sizes):
    each = np.broadcast_to(sizes, 8)
    y = np.round(each * np.array([0.9, 0.5, 0.4, 0.6, 0.5, 0.3, 0.02, 0.5]))
    options = {"likelihood": binomial(sizes), "offset": np.arange(8) / 10}
    fit = DECAY.condition(range(8), y, **options)
    found = fit.backtest(horizon=2, origins=5, quantiles=0.8, random_seed=0)
    past = DECAY.condition(range(8), np.where(np.arange(8) > 5, np.nan, y), **options)
    outputs = past.predict()
    shares = past.predict(transform=special.expit)
    for h, row in enumerate([6, 7]):
        n = each[row]
        forecast = stats.norm(outputs["mean"][row], outputs["sd"][row])

        def joint(f, n=n, row=row, forecast=forecast):
            return stats.binom.pmf(y[row], n, special.expit(f)) * forecast.pdf(f)

        density = integrate.quad(joint, -9, 9, points=[special.logit(y[row] / n)], limit=200)[0]
        assert_allclose(found["log_density"][0, h], np.log(density), 0, 1e-5)
        p, spread = shares.isel(time=row).to_dataarray().values
        sd = np.sqrt(n * p * (1 - p) + n * (n - 1) * spread**2)
        assert_allclose([found["mean"][0, h], found["sd"][0, h]], [n * p, sd], 0, 0.04 * sd)
        count = found["quantiles"][0, 0, h].item()
        chances = special.expit(forecast.ppf(np.arange(0.5, 4000) / 4000))
        below, up_to = stats.binom.cdf([[count - 1], [count]], n, chances).mean(axis=1)
        assert below - 0.02 < 0.8 < up_to + 0.02


@pytest.mark.slow
@pytest.mark.long
def test_a_sum_under_a_likelihood_agrees_with_real_refits():
    table = pd.DataFrame({"t": np.arange(50), "n": RNG.integers(2, 40, 50)})
    table.loc[0, "n"] = 200
    f = ODE(D + 0.3, 0.5).simulate(table.t, random_seed=0).values[0, 0]
    table["y"] = RNG.binomial(table.n, special.expit(f + 0.5))

    def build(rows):
        with pm.Model():
            effects = Regression("1") + ODE(D + 0.3, pm.LogNormal("noise", -1, 1)).at("t")
            fit = effects.observe("y", rows, rows.y, likelihood=binomial(rows.n.to_numpy()))
            return fit, pmde.approximate(random_seed=0, progressbar=False)

    fit, idata = build(table)
    found = fit.backtest(idata, origins=[8, 46], random_seed=0)
    assert found.refitted.values.tolist() == [True, False]
    for origin in found.origin.values:
        past, draws = build(table[: origin + 1])
        n = table.n[origin + 1]
        shares = past.predict(table[origin + 1 : origin + 2], draws, transform=special.expit)
        p, spread = shares.to_dataarray().values[:, 0]
        sd = np.sqrt(n * p * (1 - p) + n * (n - 1) * spread**2)
        own = found.sel(origin=origin, horizon=1)
        assert_allclose([own["mean"], own["sd"]], [n * p, sd], 0, 0.05 * sd)


def test_default_origins_begin_where_the_model_is_determined():
    table = pd.DataFrame({"t": TIMES, "law": TIMES > 52})
    fit = (Regression("law") + DECAY.at("t")).condition(table, WALK, 0.5)
    assert fit.backtest().origin.values.tolist() == list(range(53, 59))
    with pytest.raises(ValueError, match=r"origin 50\.0 comes before.*from 53\.0 on"):
        fit.backtest(origins=[55, 50])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"origins": [0]}, r"before the data determine.*from 1\.0 on"),
        ({"origins": [10.4]}, r"not a time of the fit.*nearest is 10\.0"),
        ({"origins": [59]}, "nothing to score"),
        ({"origins": pd.to_datetime(["2020"])}, "origins"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 10**9}, "shorter horizon"),
    ],
)
def test_bad_arguments_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        ODE(D**2, 1).condition(TIMES, WALK, 0.5).backtest(**options)


def test_what_could_leak_the_future_is_refused():
    fit, idata = walk(WALK, lambda: pm.Normal("other", observed=1))
    with pytest.raises(ValueError, match=r"also observes \['other'\]"):
        fit.backtest(idata)
    with pm.Model():
        process = ODE(D, pm.HalfNormal("noise"), start=Start([0], 1))
    fit = process.condition(TIMES, WALK, 0.5)
    with pytest.raises(ValueError, match="from condition"):
        fit.backtest(idata)
    fixed = ODE(D, 0.7, start=Start([0], 1)).condition(TIMES, WALK, 0.5)
    assert_allclose(fit.backtest({"noise": 0.7})["sd"], fixed.backtest()["sd"])


def test_a_model_that_is_not_along_one_time_axis_is_refused():
    with pytest.raises(ValueError, match=r"one column and one by.*groups="):
        (DECAY.at("t") + Groups("g", 1)).condition(TABLE, Y, 0.3).backtest()


def test_a_refit_that_cannot_be_trusted_is_refused(monkeypatch):
    with pm.Model():
        fit = ODE(D, 1 + pm.Bernoulli("is_rough", 0.5)).observe("y", TIMES, WALK, 0.5)
    with pytest.raises(ValueError, match=r"refit at the origin 50\.0 failed.*discrete"):
        fit.backtest(origins=50)
    with pm.Model():
        fit = ODE(D, pm.HalfNormal("noise", pm.Data("scale", 1.0))).observe("y", TIMES, WALK, 0.5)
        pm.set_data({"scale": 2.0})
    with pytest.raises(ValueError, match="'scale' has changed"):
        fit.backtest(origins=50)
    failure = None, ["The weights are poor, so approximate has failed."]
    monkeypatch.setattr(refitting, "Approximator", lambda *_: lambda *_: failure)
    with pytest.raises(ValueError, match="failed: The weights are poor"):
        walk(WALK)[0].backtest(origins=50)

"""States, filtered values and innovations of sums along one time axis."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from oracle import as_point, assert_close, assert_draws_follow, regress
from scipy import linalg

from pmde import ODE, SDE, D, DifferenceEquation, Doses, Groups, L, Regression, Start
from pmde._model.additive.history import DenseHistory, FilteredHistory
from pmde._model.arguments import Request
from pmde._solvers.recursive import predict_in_order

rng = np.random.default_rng(0)
N = 14
ALL = pd.DataFrame(
    {
        "t": np.r_[rng.permutation(np.arange(N) // 2) + 1.0, 3.5, 9, 5],
        "x": rng.normal(size=N + 3),
        "z": rng.uniform(1, 2, N + 3),
    }
)
ALL["g"] = [*np.where(ALL.t[:N].duplicated(), "a", "b"), *"aba"]
ALL["u"] = np.cos(ALL.t)
ALL["after"] = 1.0 * (ALL.t > 4)
FIT, NEW, Y = ALL[:N], ALL[N:], np.where(np.arange(N) == 3, np.nan, rng.normal(size=N))
POINT = as_point(a=0.7)


def test_a_level_beside_a_regression_has_the_residuals_of_statsmodels():
    table = pd.DataFrame({"t": np.arange(300), "x": rng.normal(size=300)})
    table["after"] = 1.0 * (table.t >= 170)
    y = rng.normal(size=300).cumsum() * 0.3 + 2 * table.x - table.after + rng.normal(size=300)
    y[[1, 40]] = np.nan
    theirs = sm.tsa.UnobservedComponents(
        y, "llevel", exog=table[["x", "after"]], mle_regression=False, use_exact_diffuse=True
    ).smooth([1.2**2, 0.3**2])
    expected = theirs.standardized_forecasts_error[0]
    level = DifferenceEquation(1 - L, 0.3)
    for effects in (
        level.at("t") + Regression("0 + x + after"),
        level.at("t", centered=True) + Regression("1 + x + after"),
    ):
        fit = effects.condition(table, y, 1.2)
        found = fit.innovations()
        assert found.dims == ("row",)
        assert np.flatnonzero(found.isnull()).tolist() == [0, 1, 2, 40, 170]
        counts = found.notnull().values
        np.testing.assert_allclose(found[counts], expected[counts], rtol=0, atol=1e-7)
        assert_close(fit.one_step_ahead()[counts], theirs.llf_obs[counts], 1e-7)
        signal = (theirs.filtered_state.T * np.c_[np.ones(300), table.x, table.after]).sum(axis=1)
        assert_close(fit.predict(filtered=True)["mean"][2:], signal[2:], 1e-7)
    assert fit.plot_innovations().shape == (1, 3)
    fit = (level.at("t") + Regression("0 + x + after")).condition(table, y, 1.2)
    assert_close(fit.predict(states=True)["mean"], theirs.smoothed_state[0], 1e-7)
    states = fit.predict(states=True, filtered=True)
    assert_close(states["mean"][2:], theirs.filtered_state[0, 2:], 1e-7)
    assert_close(states["sd"][2:] ** 2, theirs.filtered_state_cov[0, 0, 2:], 1e-7)


def heated(a):
    return ODE(D + a, 1, forcing=1, start=Start(0, 1))


# How the first stage goes, and the effects as a function of a coefficient.
CASES = {
    "trend": (FilteredHistory, lambda a: ODE(D**2, a).at("t") + Regression("0 + x + after")),
    "panel": (FilteredHistory, lambda a: ODE(D + a, 1).at("t", by="g") + Regression("1 + x")),
    "flat panel": (FilteredHistory, lambda a: ODE(D, a).at("t", by="g") + Regression("0 + x", a)),
    "drifting slope": (
        FilteredHistory,
        lambda a: (
            ODE(D, a).at("t", weight="z", name="slope")
            + ODE(D + a, 1, mean=2).at("t")
            + Regression("0 + after", weight="x")
        ),
    ),
    "driven": (
        FilteredHistory,
        lambda a: (
            heated(a).at("t", inputs="u", average=0)
            + SDE(-a, 0).at("t", doses=Doses(2, a), name="drug")
            + Regression("1")
        ),
    ),
    "windows": (FilteredHistory, lambda a: ODE(D + a, 1).at("t", average="z") + Regression("1")),
    "centred": (DenseHistory, lambda a: ODE(D + a, 1).at("t", centered=True) + Regression("1 + x")),
    "centred panel": (
        DenseHistory,
        lambda a: ODE(D, a).at("t", by="g", centered=True) + Regression("1 + after"),
    ),
    "other windows": (
        DenseHistory,
        lambda a: ODE(D + a, 1).at("t", average="z") + ODE(D, 1).at("t", name="level"),
    ),
}


def given(prior, rows, target):
    """The mean and variance at one point, given the readings in `rows`; NaN if undetermined."""
    mean, K, H = prior
    rows = rows[~np.isnan(Y[rows])]
    unpinned = linalg.null_space(H[rows], 1e-9) if len(rows) else np.eye(H.shape[1])
    if abs(H[target] @ unpinned).sum() > 1e-7:
        return np.nan, np.nan
    if not len(rows):
        return mean[target], K[target, target]
    pinned = H @ linalg.orth(H[rows].T, 1e-9)
    _, shift, covariance = regress(K, pinned, rows, Y[rows] - mean[rows], 0.16 * np.eye(len(rows)))
    return mean[target] + shift[target], covariance[target, target]


def dense_prior(posterior, **request):
    """At the rows of the fit, and then at `NEW`."""
    routing = posterior._model.select(Request(NEW, **request)).routing
    return routing.whole.dense(iter(routing.coefficients))


@pytest.mark.parametrize("name", CASES)
def test_against_dense_algebra_on_the_rows_so_far(name):
    stage, build = CASES[name]
    with pm.Model():
        posterior = build(pm.Flat("a")).condition(FIT, Y + 0.2, 0.4, offset=0.2)
    assert isinstance(posterior._model.select(Request(NEW, filtered=True)).route, stage)
    plain = build(0.7).condition(FIT, Y, 0.4)
    prior = dense_prior(plain)
    order = np.argsort(FIT.t.to_numpy(), kind="stable")
    mean, variance = np.array([given(prior, order[:i], order[i]) for i in range(N)]).T
    expected = (Y[order] - mean) / np.sqrt(variance + 0.16)
    np.testing.assert_allclose(posterior.innovations(POINT)[order], expected, atol=1e-8)

    def filtered(prior):
        pairs = [given(prior, np.flatnonzero(FIT.t <= x), i) for i, x in enumerate(ALL.t)]
        return np.transpose(pairs)

    expected = filtered(prior)
    own = posterior.predict(None, POINT, filtered=True, offset=0)
    found = np.hstack([[x["mean"], x["sd"] ** 2] for x in (own, plain.predict(NEW, filtered=True))])
    # The filter says nothing until all of a unit's diffuse states are pinned.
    expected[:, np.isnan(found[0]) & (ALL.t == 1)] = np.nan
    np.testing.assert_allclose(found, expected, atol=1e-8)
    for component in (0, -1):
        expected = filtered(dense_prior(plain, component=component))[:, N:]
        found = plain.predict(NEW, filtered=True, component=component)
        np.testing.assert_allclose([found["mean"], found["sd"] ** 2], expected, atol=1e-8)


def test_with_proper_priors_the_steps_sum_to_the_evidence():
    effects = ODE(D + 1, 1).at("t", by="g", weight=[1, 0.5]) + Regression("1 + x", 2)
    fit = effects.condition(FIT, np.c_[Y, Y[::-1]], chol=[[0.5, 0], [0.3, 0.2]])
    assert fit.one_step_ahead().dims == ("row", "output")
    assert_close(fit.one_step_ahead().sum(), fit.log_marginal_likelihood())


def test_a_new_unit_is_filtered_through_the_regression():
    fit = CASES["panel"][1](0.7).condition(FIT, Y, 0.4)
    new = NEW.assign(g="c")
    regression = fit.predict(new, component="regression", filtered=True)
    found = fit.predict(new, filtered=True)
    assert_close(found["mean"], regression["mean"])
    assert_close(found["sd"] ** 2, regression["sd"] ** 2 + 1 / 1.4)
    assert_close(fit.predict(new, states=True)["sd"] ** 2, np.full(3, 1 / 1.4))


@pytest.mark.parametrize(
    "errors", [{"sigma": 0.4}, {"likelihood": lambda f: pm.Normal.dist(f, 0.4)}]
)
@pytest.mark.parametrize("centered", [False, True])
def test_states_are_the_effects_and_their_slopes(centered, errors):
    with pm.Model():
        a = pm.Flat("a")
        trend = ODE(D**2, 1, output=a).at("t", centered=centered, name="trend")
        drug = ODE(D + 1, 1).at("t", doses=Doses(2.2, 3), name="drug")
        effects = trend + Regression("1 + x" if centered else "0 + x") + drug
        fit = effects.condition(FIT, Y, **errors)
    states = fit.predict(NEW, POINT, states=True)
    assert states["mean"].dims == ("row", "state")
    for state, name, factor in [(0, "trend", 0.7), (2, "drug", 1)]:
        expected = fit.predict(NEW, POINT, component=name).to_dataarray()
        assert_close(factor * states.isel(state=state).to_dataarray(), expected)
    later, earlier = (
        fit.predict(NEW.assign(t=NEW.t + h), POINT, component=0) for h in (1e-3, -1e-3)
    )
    assert_close(0.7 * states["mean"][:, 1], (later - earlier)["mean"] / 2e-3, 1e-4)
    assert_close(fit.predict(NEW, POINT, states=True, component=2)["sd"], states["sd"][:, 2])
    if "sigma" in errors:
        last = fit.predict(NEW, POINT, states=True, filtered=True).isel(row=1)
        assert_close(last.to_dataarray(), states.isel(row=1).to_dataarray())
    draws = fit.sample(NEW, POINT, states=True, draws=200, random_seed=0)[0, :, 0, 1]
    assert_draws_follow(draws, *np.atleast_2d(states["mean"][0, 1], states["sd"][0, 1] ** 2))


def test_recursive_least_squares_keeps_its_digits_on_a_cubic():
    times = np.linspace(-1, 1, 400)
    X = np.c_[np.vander(times, 4), times > 0.5]
    y = rng.normal(size=400)
    mean, variance = predict_in_order(X, y, np.ones(400), np.ones(5, bool))
    assert np.flatnonzero(np.isinf(variance)).tolist() == [0, 1, 2, 3, 300]
    for row in (4, 5, 30, 299):
        local = np.vander((times[: row + 1] + 1) / (times[row] + 1), 4)
        weights = local[-1] @ np.linalg.pinv(local[:-1])
        np.testing.assert_allclose(mean[row], weights @ y[:row], rtol=1e-7)
        np.testing.assert_allclose(variance[row], weights @ weights, rtol=1e-7)


LEVEL = ODE(D, 1).at("t")
REFUSALS = {
    "states is given.*one column": lambda: (LEVEL + Groups("g", 1), {"states": True}),
    "filtered is given": lambda: (LEVEL + ODE(D + 1, 1).at("x"), {"filtered": True}),
    "has no states": lambda: (LEVEL + Regression("0 + x"), {"states": True, "component": 1}),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_refusals(message):
    effects, options = REFUSALS[message]()
    with pytest.raises(ValueError, match=message):
        effects.condition(FIT, Y, 1).predict(**options)


def test_innovations_need_one_axis_and_gaussian_errors():
    likelihood = LEVEL.condition(FIT, Y, likelihood=lambda f: pm.Normal.dist(f, 1))
    with pytest.raises(ValueError, match=r"this fit has a likelihood.*loo_pit"):
        likelihood.innovations()
    with pytest.raises(ValueError, match=r"one order of time.*loo_pit"):
        (LEVEL + Groups("g", 1)).condition(FIT, Y, 1).innovations()

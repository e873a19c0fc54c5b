"""`approximate` against closed forms and quadrature, and what it says when it cannot be trusted."""

from types import SimpleNamespace

import arviz as az
import numpy as np
import pymc as pm
import pytest
from pytensor.graph.traversal import toposort
from scipy import special, stats

import pmde
from pmde import ODE, D
from pmde._approximate.fit import Approximator
from pmde._approximate.importance import Weights
from pmde._approximate.screening import mirrored
from pmde._approximate.search import Peak, Point, climb, in_turn
from pmde._ops.kalman import Likelihood
from pmde._ops.value_only import value_only
from pmde._solvers.kalman.likelihood import VALUE

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

T = np.cumsum(np.random.default_rng(0).exponential(0.5, 25))
Y = ODE(D + 1, 1).simulate(T, sigma=0.2, random_seed=0).values.ravel()
EFFECTS, ERRORS = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])


def fit(model=None, **options):
    return pmde.approximate(model, **{"random_seed": 0, "progressbar": False} | options)


def assert_moments(draws, values, weights):
    mean = np.average(values, weights=weights)
    sd = np.average((values - mean) ** 2, weights=weights) ** 0.5
    assert abs(draws.mean() - mean) < 0.15 * sd
    assert abs(draws.std() / sd - 1) < 0.15


@pytest.fixture(scope="module")
def series():
    with pm.Model(coords={"kind": ["rate", "push"]}) as model:
        both = pm.LogNormal("both", 0, 1, dims="kind")
        pm.Deterministic("time", 1 / both[0])
        posterior = ODE(D + both[0], both[1]).observe("y", T, pm.Data("level", Y), 0.2)
    return model, posterior, fit(model)


def quadrature(y):
    """The logs of the rate and the push on a grid, and the joint density there."""
    logs = np.mgrid[-5:5:101j, -5:5:101j]
    rate, push = np.exp(logs)[..., None, None]
    K = push**2 / (2 * rate) * np.exp(-rate * abs(T - T[:, None])) + 0.04 * np.eye(len(T))
    squares = np.linalg.solve(K, y) @ y + np.linalg.slogdet(2 * np.pi * K)[1]
    return logs, stats.norm.logpdf(logs).sum(axis=0) - squares / 2


def test_evidence_and_moments_match_quadrature(series):
    (logs, density), idata = quadrature(Y), series[2]
    assert abs(idata.importance.log_evidence - special.logsumexp(density) - np.log(0.01)) < 0.05
    for i in range(2):
        assert_moments(np.log(idata.posterior.both[..., i]), logs[i], special.softmax(density))
    top = logs.reshape(2, -1)[:, density.argmax()]
    np.testing.assert_allclose(np.log(idata["mode"].both), top, atol=0.1)


def test_the_result_is_an_idata(series, tmp_path):
    model, posterior, idata = series
    assert idata.posterior.both.sizes == {"chain": 1, "draw": 4000, "kind": 2}
    np.testing.assert_allclose(idata.posterior.time, 1 / idata.posterior.both.sel(kind="rate"))
    np.testing.assert_array_equal(idata.observed_data.y, Y)
    assert idata.importance.ess >= 1000 and idata.importance.pareto_k < 0.7
    idata.to_netcdf(tmp_path / "fit.nc", engine="h5netcdf")
    few = az.from_netcdf(tmp_path / "fit.nc").isel(draw=slice(20))
    assert (abs(posterior.predict(T, few)["mean"] - Y) < 0.5).all()
    assert fit(model, cores=1).posterior.to_dataset().equals(idata.posterior.to_dataset())


@pytest.mark.parametrize("integrate", [None, "z"])
def test_the_log_density_at_the_mode_is_the_models(integrate):
    with pm.Model():
        sd = pm.LogNormal("sd", 0, 0.2)
        z = pm.Normal("z", pm.VonMises("angle", 2.5, 9).cos(), shape=2)
        pm.Normal("y", z, sd, observed=[0.3, -1])
        idata = fit(draws=100, integrate=integrate)
    sd, angle, z = (idata["mode"][name].values for name in ("sd", "angle", "z"))
    expected = stats.norm.logpdf(np.log(sd), 0, 0.2) + stats.vonmises.logpdf(angle, 9, 2.5)
    expected += stats.norm.logpdf([z, [0.3, -1] - z], [[np.cos(angle)], [0]], [[1], [sd]]).sum()
    assert idata.importance.mode_log_density == pytest.approx(expected, abs=1e-8)


def test_values_compute_no_gradient(series):
    nodes = toposort(value_only([series[0].logp()]))
    assert [x.inputs[-1].data[0] for x in nodes if isinstance(x.op, Likelihood)] == [VALUE]


def test_each_name_gets_its_own_sd():
    with pm.Model():
        pm.Normal("z", 1e3, 100), pm.Normal("a", 0, 0.01), pm.Normal("m", 0, [1e-9, 1e8])
        idata = fit()
    sds = np.hstack([idata.posterior[name].std(["chain", "draw"]) for name in "zam"])
    np.testing.assert_allclose(sds, [100, 0.01, 1e-9, 1e8], rtol=0.1)
    assert abs(idata.importance.log_evidence) < 0.05


class Bowl:
    """It ends at a cliff, and its gradient has an error, as one by differences does."""

    def __init__(self, cliff):
        self.cliff, self.values = cliff, []

    def slope(self, x):
        self.values.append(-(x @ x) / 2 if x[0] > self.cliff else -np.inf)
        return self.values[-1], 0.2 * np.sin(1e5 * x + 1) - x, self


def test_a_climb_ends_when_only_the_error_is_left():
    top, _ = climb(Point.of(bowl := Bowl(-50), np.array([3.0, -2])), np.eye(2))
    assert top.value > -0.1
    assert len(bowl.values) < 15


def test_a_further_start_far_below_the_best_gives_up_at_a_cliff():
    peak = Peak(Point.of(Bowl(-1), np.zeros(2)), np.eye(2), np.ones((2, 2)))
    climb(Point.of(bowl := Bowl(500), np.array([510.0, 0])), np.eye(2), [peak])
    assert bowl.values.count(-np.inf) == 2


@pytest.mark.parametrize(("prior_sd", "count"), [(10, 1), (0.5, 0)])
def test_a_mirror_image_is_evaluated_unless_the_prior_rules_it_out(prior_sd, count):
    tried = []
    target = SimpleNamespace(names=np.array(["x"]), value=lambda x: tried.append(x[0]) or 0.0)
    peak = Peak(Point(np.array([3.0]), 0.0, np.zeros(1), target), np.eye(1), np.ones((2, 1)))

    def log_prior(points):
        return stats.norm.logpdf(points[:, 0], 3, prior_sd)

    mirrored(peak, log_prior, 16, in_turn, np.random.default_rng(0))
    assert tried == [-3] * count


def test_one_weight_far_above_the_rest():
    weights = Weights.of(np.append(np.random.default_rng(0).normal(size=999), 50))
    assert weights.ess == pytest.approx(1, abs=0.01)
    assert not weights.hold(100)


def test_a_ridge_that_curves_up_to_a_cliff():
    with pm.Model():
        a, b = pm.Normal("a"), pm.Normal("b", 0, 10)
        pm.Potential("ridge", pm.math.where(a > -0.5, -((b - a**2) ** 2) / 0.08, -np.inf))
        idata = fit()
    a = np.linspace(-0.5, 6, 1000)
    weights = stats.norm.pdf(a) * stats.norm.pdf(a**2, 0, 10)
    assert_moments(idata.posterior.a, a, weights)
    assert_moments(idata.posterior.b, a**2 + np.c_[[-0.2, 0.2]], [weights] * 2)


@pytest.mark.slow
def test_a_ridge_that_bends_out_of_a_normal_core_is_not_missed():
    """The first draws seldom meet it, and their weights then look perfect."""
    with pm.Model() as model:
        a = pm.NormalMixture("a", w=[0.9, 0.1], mu=[0, 5], sigma=[1, 2])
        beyond = pm.math.log1pexp(3 * (a - 2)) / 3
        pm.Normal("b", 0.3 * beyond**2, pm.math.exp(-0.3 * beyond), shape=4)
    fitter = Approximator(model, 4000, None)
    for seed in range(5):
        idata, _ = fitter(np.random.default_rng(seed))
        assert idata.posterior.a.std() == pytest.approx((0.9 + 0.1 * 29 - 0.5**2) ** 0.5, rel=0.15)


def test_a_second_mode_at_the_end_of_a_ridge_is_drawn():
    with pm.Model() as model:
        a = pm.NormalMixture("a", w=[0.9, 0.1], mu=[0, 5], sigma=1)
        pm.Normal("b", 0.3 * (pm.math.log1pexp(3 * (a - 2)) / 3) ** 2, shape=4)
    fitter = Approximator(model, 4000, None)
    for seed in range(5):
        idata, warnings = fitter(np.random.default_rng(seed))
        assert not warnings
        assert (idata.posterior.a > 2.5).mean() == pytest.approx(0.105, abs=0.025)


def test_a_second_mode_is_counted_and_drawn():
    with pm.Model():
        pm.Normal("other")
        pm.Normal("y", pm.Normal("root", 0.1, 3) ** 2, 0.3, observed=9)
        idata = fit()
    assert idata.importance.modes == 2
    assert abs((idata.posterior.root > 0).mean() - special.expit(0.6 / 9)) < 0.05


@pytest.mark.slow
def test_bad_weights_name_their_variables():
    with pm.Model(), pytest.warns(UserWarning, match=r"has failed.*'tails'.*pm\.sample"):
        pm.StudentT("tails", 0.5, shape=40)
        fit(draws=100)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pm.Poisson("count", 2), r"discrete free variables \['count'\]"),
        (lambda: pm.Normal("y", pm.Flat("a") + pm.Flat("b"), observed=1), "flat.*'[ab]', '[ab]'"),
        (lambda: pm.Bernoulli("y", logit_p=pm.Flat("a"), observed=1), r"\['a'\]"),
        (lambda: pm.Normal("z", 0, pm.HalfNormal("s"), shape=5), r"no mode.*integrate=\['z'\]"),
    ],
)
def test_refusals(build, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        build()
        fit()


@pytest.mark.slow
@pytest.mark.parametrize("centred", [False, True])
def test_eight_schools_match_quadrature(centred):
    with pm.Model():
        mu, tau = pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 5)
        z = pm.Normal("z", *([mu, tau] if centred else []), shape=8)
        theta = pm.Deterministic("theta", z if centred else mu + tau * z)
        pm.Normal("y", theta, ERRORS, observed=EFFECTS)
        idata = fit(integrate="z")
    mu, tau = np.mgrid[-20:30:201j, 0.05:30:0.1]
    density = stats.norm.logpdf(EFFECTS, mu[..., None], np.hypot(tau[..., None], ERRORS)).sum(2)
    density += stats.norm.logpdf(mu, 0, 5) + stats.halfnorm.logpdf(tau, 0, 5)
    weights, share = special.softmax(density), tau**2 / (tau**2 + 15**2)
    assert abs(idata.importance.log_evidence - special.logsumexp(density) - np.log(0.025)) < 0.15
    assert_moments(idata.posterior.mu, mu, weights)
    assert_moments(idata.posterior.tau, tau, weights)
    first = mu + share * (28 - mu) + np.array([-15, 15])[:, None, None] * share**0.5
    assert_moments(idata.posterior.theta[..., 0], first, [weights] * 2)


@pytest.mark.slow
def test_many_units_match_quadrature_although_laplaces_peak_is_far_off():
    rng = np.random.default_rng(0)
    y = rng.poisson(0.5 * np.exp(0.6 * rng.normal(size=10_000)))
    with pm.Model():
        log_rate = pm.Normal("mu") + pm.HalfNormal("sd") * pm.Normal("z", shape=len(y))
        pm.Poisson("y", pm.math.exp(log_rate), observed=y)
        idata = fit(integrate="z", draws=500)
    mu, sd = np.mgrid[-0.85:-0.55:121j, 0.45:0.75:121j]
    nodes, masses = special.roots_hermitenorm(60)
    rates = np.exp(mu[..., None] + sd[..., None] * nodes)
    density = stats.norm.logpdf(mu) + stats.norm.logpdf(sd)
    for count, units in enumerate(np.bincount(y)):
        density += units * np.log(stats.poisson.pmf(count, rates) @ masses)
    weights = special.softmax(density)
    assert_moments(idata.posterior.mu, mu, weights)
    assert_moments(idata.posterior.sd, sd, weights)
    assert idata["mode"].sd - idata.posterior.sd.mean() > 3 * idata.posterior.sd.std()
    assert idata.importance.evaluations < 8000  # so the weights were made only once


@pytest.mark.slow
def test_the_units_of_a_process_match_quadrature():
    unit, z = np.arange(25) % 5, np.linspace(-5, 5, 101)
    with pm.Model(coords={"id": range(5)}):
        rate = pm.LogNormal("rate", pm.Normal("centre"), 1, dims="id")
        ODE(D + rate, 1).observe("y", T, Y, 0.2, unit=unit, unit_dim="id")
        idata = fit(integrate=[rate])

    def density(rate, t, y):
        K = np.exp(-rate * abs(t - t[:, None])) / (2 * rate) + 0.04 * np.eye(5)
        return stats.multivariate_normal(cov=K).pdf(y)

    own = np.array([[density(x, T[unit == i], Y[unit == i]) for x in np.exp(z)] for i in range(5)])
    links = stats.norm.pdf(z - z[:, None])
    weights = stats.norm.pdf(z) * (own @ links).prod(axis=0)
    assert_moments(idata.posterior.centre, z, weights)
    first = own[0] * (links @ (weights / (own[0] @ links)))
    assert_moments(np.log(idata.posterior.rate.sel(id=0)), z, first)


def test_units_that_depend_on_each_other_are_refused():
    with pm.Model(), pytest.raises(ValueError, match=r"independent given the rest.*\['y'\]"):
        pm.Normal("y", pm.Normal("z", pm.Normal("mu"), shape=4).cumsum(), observed=np.ones(4))
        fit(integrate="z")
    with pm.Model(), pytest.raises(ValueError, match="must name some of the free variables"):
        pm.Normal("mu")
        fit(integrate="typo")


@pytest.mark.slow
def test_correct_takes_the_result():
    with pm.Model():
        posterior = ODE(D + 1, pm.HalfNormal("push")).observe(
            "y",
            T,
            np.round(5 * np.exp(Y)),
            likelihood=lambda f: pm.Poisson.dist(5 * pm.math.exp(f)),
        )
        idata = fit(draws=200)
    corrected = posterior.correct(idata=idata, random_seed=0, progressbar=False)
    assert abs(corrected.posterior.push.mean() - idata.posterior.push.mean()) < 0.1


def test_few_draws_lower_the_limit_on_k_unless_their_weights_are_all_but_equal():
    weights = np.full(200, 1 / 200)
    assert Weights(weights, 0.65, 198).hold(10)
    assert not Weights(weights, 0.65, 150).hold(10)
    assert not Weights(weights, 0.75, 198).hold(10)


def test_many_fits_and_their_folder(series, tmp_path):
    (model, _, idata), options = series, {"folder": tmp_path, "progressbar": False}
    both = {"same": {"level": Y}, "larger": {"level": 3 * Y}}
    fits = pmde.fit_many(both, model, method="approximate", random_seed=0, **options)
    assert list(fits.diagnostics) == ["pareto_k", "ess", "warning", "error"]
    assert repr(fits) == "2 of 2 fits finished; 0 have a warning."
    assert abs(fits["same"].importance.log_evidence - idata.importance.log_evidence) < 0.1
    assert fits["larger"].posterior.both[..., 1].mean() > 2 * idata.posterior.both[..., 1].mean()
    again = pmde.fit_many(both, model, method="approximate", **options)
    assert again["same"].posterior.to_dataset().equals(fits["same"].posterior.to_dataset())
    with pytest.raises(ValueError, match="holds fits with another"):
        pmde.fit_many(both, model, **options)
    with pytest.raises(ValueError, match="integrate would be unused"):
        pmde.fit_many(both, model, integrate="both")


@pytest.mark.slow
def test_calibration_ranks_the_truth_in_its_own_posterior(series):
    result = pmde.calibrate(series[0], 5, method="approximate", random_seed=0, progressbar=False)
    assert len(result.fits) == 5
    for number, replication in result.fits.items():
        logs, density = quadrature(replication.observed_data.y.values)
        below = (np.log(replication.truth.both.values)[:, None, None] - logs) / 0.1 + 0.5
        expected = (special.softmax(density) * below.clip(0, 1)).sum(axis=(1, 2))
        np.testing.assert_allclose(result.ranks.loc[number][:2], expected, atol=0.06)

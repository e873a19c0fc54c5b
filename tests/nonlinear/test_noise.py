"""Equations with an uncertain path, from `observe` to the `Posterior`."""

import warnings

import arviz as az
import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from oracle import as_draws, as_point, assert_close, assert_gradient, value_and_gradient
from scipy import special, stats

import pmde
from pmde import SDE, Start, StateSpace
from pmde._inputs.arrays import INTERPRETED

pytestmark = pytest.mark.filterwarnings("error:The path has several modes")

exp = pm.math.exp
A = np.array([[0.8, 0.3], [-0.2, 0.6]])
T = np.array([0, 1, 2, 4, 5, 7, 0, 2, 3, 4])
UNIT = np.repeat(["a", "b"], [6, 4])
Y = np.random.default_rng(0).normal(size=(10, 2))
Y[2, 0] = Y[4] = np.nan
AT = {"at": [3, 9, 12, 1, 6], "unit": list("aaabb")}
QUIET = {"progressbar": False}
ERRORS = {
    "sigma": {"sigma": [0.4, 0.7], "offset": np.arange(20).reshape(10, 2) / 20},
    "chol": {"chol": [[0.5, 0], [0.3, 0.4]]},
    "exact": {"sigma": np.where((T > 0)[:, None], [0, 0.7], 0.5)},
    "likelihood": {
        "likelihood": [lambda f: pm.Poisson.dist(exp(f)), lambda f: pm.StudentT.dist(9, mu=f)],
        "method": "laplace",
        "offset": 0.3,
    },
    "joint": {"likelihood": lambda m, s: pm.Normal.dist(m, exp(s / 3))},
}


def twins(a=1.0, scale=(0.5, 1.0), time=None):
    """One linear equation, as a function and as a matrix."""
    options = {"noise": [0.3, 0.5], "start": Start([1, -1], list(scale), time)}

    def function(x, rows):
        return [a * (row[0] * x[0] + row[1] * x[1]) for row in A]

    return StateSpace(function, **options), StateSpace(a * A, **options)


def fit(process, errors, name=None):
    y = {"likelihood": np.c_[np.round(abs(2 * Y[:, 0])), Y[:, 1]], "joint": Y[:, 0]}.get(errors, Y)
    arguments = {"X": T, "y": y, "unit": UNIT, **ERRORS[errors]}
    return process.condition(**arguments) if name is None else process.observe(name, **arguments)


@pytest.mark.parametrize("errors", ERRORS)
@pytest.mark.parametrize(("scale", "time"), [((0.5, 1), None), ((np.inf, 1), -2)])
@pytest.mark.slow
def test_a_linear_function_gives_the_linear_solvers_results(errors, scale, time):
    ours, theirs = (fit(process, errors) for process in twins(1.0, scale, time))
    assert_close(ours.log_marginal_likelihood(), theirs.log_marginal_likelihood())
    noise = {"pred_noise": True} if errors == "chol" else {}
    for options in [{"offset": 0, "quantiles": [0.1], **AT, **noise}, {"states": True}]:
        found, expected = (x.predict(correct_mean=False, **options) for x in (ours, theirs))
        for name in expected:
            assert_close(found[name] ** 2, expected[name] ** 2)
    found, expected = (
        x._observations.leave_one_out(x._draws(None), False, None)["density"]
        for x in (ours, theirs)
    )
    assert_close(found, expected)


@pytest.mark.parametrize("errors", ["sigma", "chol", "exact", "likelihood"])
@pytest.mark.slow
def test_a_linear_function_gives_the_linear_solvers_gradient(errors):
    results = []
    for which in range(2):
        with pm.Model() as model:
            fit(twins(pm.Flat("a"), [np.inf, pm.Flat("s")])[which], errors, "y")
        results.append(value_and_gradient(model)(as_point(a=0.9, s=0.7)))
    for found, expected in zip(*results, strict=True):
        assert_close(found, expected)


# A stock that grows logistically on the log scale, and is counted.
STEPS = np.arange(12)
COUNTS = np.array([3, 5, 4, np.nan, 9, 14, 11, 17, 12, 20, 15, 13])
GRID = np.linspace(-2, 5, 701)


def stock(r=0.6, q=0.2, **options):
    def growth(x, rows):
        return [x[0] + r * (1 - exp(x[0]) / 15)]

    return StateSpace(growth, q, start=Start([1.2], 0.4), **options)


def counted(f):
    return pm.Poisson.dist(exp(f))


def on_a_grid(y, ahead=0, density=lambda y: stats.poisson.pmf(y, np.exp(GRID)), r=0.6, q=0.2):
    """The exact log evidence of the stock, and its marginals at each step."""
    moves = stats.norm.pdf(GRID, (GRID + r * (1 - np.exp(GRID) / 15))[:, None], q) * 0.01
    terms = [np.ones(len(GRID)) if np.isnan(x) else density(x) for x in [*y, *[np.nan] * ahead]]
    forward = [stats.norm.pdf(GRID, 1.2, 0.4) * 0.01 * terms[0]]
    backward = [np.ones(len(GRID))]
    for early, late in zip(terms[1:], terms[:0:-1], strict=True):
        forward.append(forward[-1] @ moves * early)
        backward.insert(0, moves @ (backward[0] * late))
    total = forward[-1].sum()
    return np.log(total), np.array(forward) * backward / total


def moments(marginals, values=GRID):
    mean = marginals @ values
    return mean, np.sqrt(marginals @ values**2 - mean**2)


def test_predictions_follow_a_grid_filter():
    evidence, marginals = on_a_grid(COUNTS, 8)
    mean, sd = moments(marginals)
    posterior = stock().condition(STEPS, COUNTS, likelihood=counted)
    found = posterior.predict(np.arange(20), quantiles=[0.05])
    assert abs(posterior.log_marginal_likelihood() - evidence) < 0.03
    assert (abs(found["mean"] - mean) < 0.03 * sd).all()
    np.testing.assert_allclose(found["sd"], sd, rtol=0.05)
    lowest = [np.interp(0.05, np.cumsum(x), GRID + 0.005) for x in marginals]
    assert (abs(found["quantiles"][0] - lowest) < 0.15 * sd).all()
    mode = posterior.predict(correct_mean=False)["mean"]
    assert (abs(mode - mean[:12]) / sd[:12]).max() > 2 * 0.03
    paths = posterior.sample(np.arange(20), draws=4000, random_seed=0)
    assert (abs(paths.mean(["chain", "draw"]) - mean) < 0.07 * sd).all()


def test_a_forecast_is_not_the_path_without_noise():
    """The stock overshoots, so its mean falls well below its equilibrium."""
    mean, sd = (x[-1] for x in moments(on_a_grid(COUNTS[:2], 10, r=1.2, q=0.35)[1]))
    found = stock(1.2, 0.35).condition([0, 1], COUNTS[:2], likelihood=counted).predict([11])
    assert np.log(15) - mean > 0.15 * sd
    assert abs(found["mean"].item() - mean) < 0.04 * sd
    assert abs(found["sd"].item() / sd - 1) < 0.04


@pytest.mark.parametrize("errors", ["likelihood", "sigma"])
@pytest.mark.slow
def test_a_nonlinear_output_and_its_leave_one_out_terms(errors):
    options, density, cdf = {
        "likelihood": ({"likelihood": lambda f: pm.Poisson.dist(f)}, stats.poisson.pmf, None),
        "sigma": ({"sigma": 2}, lambda y, f: stats.norm.pdf(y, f, 2), stats.norm.cdf),
    }[errors]
    posterior = stock(C=lambda x, rows: [exp(x[0])]).condition(STEPS, COUNTS, **options)

    def exact(y):
        return on_a_grid(y, density=lambda y: density(y, np.exp(GRID)))

    evidence, marginals = exact(COUNTS)
    mean, sd = moments(marginals, np.exp(GRID))
    assert (abs(posterior.predict()["mean"] - mean) < 0.05 * sd).all()
    seen = np.flatnonzero(~np.isnan(COUNTS))
    without = [exact(np.where(i == STEPS, np.nan, COUNTS)) for i in seen]
    idata = posterior.compute_log_likelihood(as_draws(1, unused=0.0), **QUIET)
    expected = [evidence - rest for rest, _ in without]
    np.testing.assert_allclose(idata["log_likelihood"]["y"][0, 0], expected, atol=0.1)
    pit = posterior.loo_pit(random_seed=0)
    for found, i, (_, rest) in zip(pit.values, seen, without, strict=True):
        f = np.exp(GRID)
        ends = [cdf(COUNTS[i], f, 2)] if cdf else stats.poisson.cdf(COUNTS[i] - [[1], [0]], f)
        assert rest[i] @ ends[0] - 0.05 < found < rest[i] @ ends[-1] + 0.05


def test_a_precise_reading_of_a_product_holds_its_prediction():
    start = Start([2, 3], 0.3)
    product = StateSpace(np.eye(2), 0.1, C=lambda x, rows: [x[0] * x[1]], start=start)
    found = product.condition([0, 1], [6.5, 6.2], 1e-3).predict([1, 0])
    np.testing.assert_allclose(found["mean"], [6.2, 6.5], atol=1e-4)
    np.testing.assert_allclose(found["sd"], 1e-3, rtol=1e-3)


@pytest.mark.slow
def test_correct_reaches_the_exact_posterior():
    evidence, marginals = on_a_grid(COUNTS)
    mean, sd = moments(marginals)
    posterior = stock().condition(STEPS, COUNTS, likelihood=counted)
    corrected = posterior.correct(random_seed=0, **QUIET)
    ratios = corrected["importance"]["log_ratio"].values
    estimate = posterior.log_marginal_likelihood() + special.logsumexp(ratios) - np.log(ratios.size)
    assert abs(estimate - evidence) < 0.01
    assert (abs(corrected["predictions"]["paths"].mean(["chain", "draw"]) - mean) < 0.12 * sd).all()


@pytest.mark.slow
def test_backtest_follows_a_grid_filter():
    scores = (
        stock()
        .condition(STEPS, COUNTS, likelihood=counted)
        .backtest(horizon=2, origins=[5], random_seed=0, **QUIET)
    )
    past, marginals = on_a_grid(COUNTS[:6], 2)
    mean, sd = moments(marginals[6:], np.exp(GRID))
    joint = [on_a_grid(x)[0] for x in (COUNTS[:7], [*COUNTS[:6], np.nan, COUNTS[7]])]
    np.testing.assert_allclose(scores["log_density"][0], np.array(joint) - past, atol=0.02)
    np.testing.assert_allclose(scores["mean"][0], mean, rtol=0.02)
    np.testing.assert_allclose(scores["sd"][0], np.sqrt(mean + sd**2), rtol=0.04)


@pytest.mark.slow
def test_a_backtests_quantiles_with_gaussian_errors_follow_a_grid_filter():
    y = np.log(COUNTS)
    posterior = stock().condition(STEPS, y, 0.3)
    scores = posterior.backtest(horizon=2, origins=[5], quantiles=[0.1, 0.9], random_seed=0)
    marginals = on_a_grid(y[:6], 2, lambda x: stats.norm.pdf(x, GRID, 0.3))[1][6:]
    ends = scores["quantiles"].values[:, 0, :, None]
    below = (stats.norm.cdf(ends, GRID, 0.3) * marginals).sum(axis=2)
    np.testing.assert_allclose(below, [[0.1, 0.1], [0.9, 0.9]], atol=0.015)


@pytest.mark.slow
def test_backtest_of_a_linear_function():
    ours, theirs = (fit(x, "sigma").backtest(horizon=2, origins=[2, 3], **QUIET) for x in twins())
    for name in theirs:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-8)


@pytest.mark.slow
def test_the_gradient_in_the_equation_and_the_likelihood():
    with pm.Model() as model:
        r, q, alpha, slope = map(pm.Flat, ["r", "q", "alpha", "slope"])

        def likelihood(f):
            return pm.NegativeBinomial.dist(mu=exp(f), alpha=alpha)

        stock(r, q).observe("y", STEPS, COUNTS, likelihood=likelihood, offset=slope * STEPS)
    function = value_and_gradient(model)
    assert_gradient(function, as_point(r=0.6, q=0.2, alpha=8, slope=0.02))
    assert function(as_point(r=0.6, q=0.2, alpha=-1, slope=0.02))[0] == -np.inf


def assert_follow(draws, mean, sd):
    count = len(draws)
    assert (abs(draws.mean(axis=0) - mean) < 4 * sd / count**0.5).all()
    assert (abs(draws.std(axis=0) / sd - 1) < 4 / count**0.5).all()


@pytest.mark.slow
def test_every_kind_of_draw_follows_its_distribution():
    prior = moments(on_a_grid(np.full(12, np.nan))[1])
    process = stock()
    assert_follow(process.simulate(STEPS, draws=1000, random_seed=0).values[0], *prior)
    with pm.Model():
        f = process.prior("f", STEPS[:8])
        later = process.conditional("later", STEPS[6:], given=f)
        posterior = process.observe("y", STEPS, COUNTS, likelihood=counted, independent=True)
        path = posterior.conditional("path", np.arange(14))
    y = posterior._owner["y"]
    f, later, y, path = pm.draw([f, later, y, path], 500, random_seed=0, mode=INTERPRETED)
    np.testing.assert_array_equal(f[:, 6:], later[:, :2])
    assert_follow(np.c_[f[:, :6], later], *prior)
    mean, sd = moments(on_a_grid(np.full(12, np.nan))[1], np.exp(GRID))
    assert_follow(y, mean, np.sqrt(mean + sd**2))
    assert_follow(path, *moments(on_a_grid(COUNTS, 2)[1]))


@pytest.mark.slow
def test_new_readings_take_a_diffuse_start_from_its_posterior():
    draws = []
    for process in twins(scale=(np.inf, 1)):
        with pm.Model() as model:
            fit(process, "chol", "y")
        draws.append(pm.draw(model["y"], 600, random_seed=0, mode=INTERPRETED))
    ours, theirs = draws
    assert (abs(ours.mean(axis=0) - theirs.mean(axis=0)) < 0.25 * theirs.std(axis=0)).all()
    np.testing.assert_allclose(ours.std(axis=0), theirs.std(axis=0), rtol=0.17)


@pytest.mark.slow
def test_prior_has_a_gradient():
    with pm.Model() as model:
        r = pm.Flat("r")
        start = Start([1, 0], [np.inf, 0.3])
        swing = SDE(lambda x, rows: [x[1], -r * pt.sin(x[0])], [0, 0.2], start=start, step=0.5)
        pm.Normal("y", swing.prior("f", [0, 1, 2.5]), observed=np.ones((3, 2)))
    rng = np.random.default_rng(0)
    point = {name: rng.normal(size=x.shape) for name, x in model.initial_point().items()}
    assert list(point) == ["r", "f_innovations", "f_flat"]
    assert_gradient(value_and_gradient(model), point)


@pytest.mark.slow
def test_new_units_follow_the_population():
    with pm.Model(coords={"stock": ["a", "b"]}):
        q = pm.Uniform("q", 0.1, 0.3, dims="stock")
        posterior = stock(q=q).observe(
            "y",
            STEPS % 6,
            COUNTS,
            likelihood=counted,
            unit=np.repeat(["a", "b"], 6),
            unit_dim="stock",
        )
    marginals = np.mean([on_a_grid([np.nan] * 6, q=q)[1] for q in np.arange(0.11, 0.3, 0.02)], 0)
    paths = posterior.sample(
        STEPS[:6], {"q": [0.1, 0.1]}, new_units=True, draws=500, random_seed=0, **QUIET
    )
    assert_follow(paths.values.reshape(500, 6), *moments(marginals))


@pytest.mark.slow
def test_the_summaries_and_figures():
    with pm.Model():
        posterior = stock(pm.Normal("r")).observe("y", STEPS, COUNTS, likelihood=counted)
    idata = az.from_dict({"posterior": {"r": np.linspace(0.5, 0.7, 8).reshape(2, 4)}})
    assert "Poisson likelihood, by Laplace's method" in repr(posterior)
    assert posterior.summary(idata, **QUIET).index.tolist() == ["r"]
    axes = np.ravel(posterior.plot(np.arange(16), idata, **QUIET))[0]
    curve = max((line.get_ydata() for line in axes.lines), key=len)
    assert_close(curve, moments(on_a_grid(COUNTS, 4)[1], np.exp(GRID))[0], 0.03)


@pytest.mark.slow
def test_a_failure_names_the_unit_the_time_and_the_remedy():
    with pm.Model() as model:
        q = pm.Flat("q")
        walk = StateSpace(lambda x, rows: [x[0]], q, start=Start([1], 0), positive=True)
        posterior = walk.observe("y", [0, 1, 0, 3], [1, 1.1, 0.9, -3], 0.1, unit=list("aabb"))
    assert value_and_gradient(model)(as_point(q=1))[0] == -np.inf
    with pytest.raises(ValueError, match=r"fails for unit 'b' at time \d: positive.*log of that"):
        posterior.predict(idata={"q": 1})


def test_paths_that_explode_are_an_error():
    bomb = StateSpace(lambda x, rows: [x[0] ** 2], 0.4, start=Start([0], 0))
    posterior = bomb.condition([0, 1], [0, 0.1], 0.1)
    assert posterior.predict([2])["sd"].item() < 0.5
    with pytest.raises(ValueError, match=r"at time 40: its paths.*not finite"):
        posterior.predict([2, 40])


def test_several_modes_are_reported():
    """A square does not tell a state's sign."""
    y = np.array([1.0, 1.3, 0.8, 1.1, 1.2])
    squared = StateSpace(0.9, 0.3, C=lambda x, rows: [x[0] ** 2], start=Start([0.1], 1))
    posterior = squared.condition(np.arange(5), y, 0.3)
    with pytest.warns(UserWarning, match="several modes.*prior"):
        posterior.log_marginal_likelihood()
    with warnings.catch_warnings(action="error"):
        posterior.predict(states=True)
    with pytest.warns(UserWarning, match="Laplace's method is poor"):
        table = pmde.validate(posterior, **QUIET)
    assert not table.loc[("point", "other modes (particle filter)"), "ok"]


@pytest.mark.slow
def test_what_is_refused():
    posterior = stock().condition(STEPS, COUNTS / 5, 0.5)
    swing = SDE(lambda x, rows: [-pt.sin(x[0])], 0.2, start=Start([1], 0), step=0.5)
    with pm.Model():
        f = swing.prior("f", [0, 1, 2])
        refused = {
            "needs a Gaussian prior": lambda: stock().condition(
                STEPS, COUNTS, likelihood=counted, method="ep"
            ),
            "filtered=True needs a filter": lambda: posterior.predict(filtered=True),
            "Use backtest": posterior.innovations,
            "density of the states": lambda: stock().prior("g", STEPS, reparameterize=False),
            "between the times of given": lambda: swing.conditional("g", [0.3], given=f),
            "nothing to weigh": swing.condition([0, 1], [1, 0.2], 0).correct,
            "start is diffuse": lambda: twins(scale=(np.inf, 1))[0].simulate(STEPS),
            "cannot differentiate": lambda: twins()[0].condition(
                T[:2],
                Y[:2],
                likelihood=lambda a, b: pm.MvNormal.dist(pt.stack([a, b], 1), np.eye(2) + 1),
            ),
        }
        for message, call in refused.items():
            with pytest.raises(ValueError, match=message):
                call()


def test_an_exact_reading_of_an_exact_start_adds_nothing():
    y = np.array([[1, -1], [0.3, 0.2], [0.5, -0.4]])
    ours, theirs = (x.condition([0, 1, 3], y, 0) for x in twins(scale=(0, 0)))
    assert_close(ours.log_marginal_likelihood(), theirs.log_marginal_likelihood())


@pytest.mark.slow
def test_precise_readings_keep_their_digits_but_defeat_the_checks():
    ours, theirs = (x.condition(T, Y, 1e-4, unit=UNIT) for x in twins())
    assert_close(ours.loo_pit(), theirs.loo_pit(), 1e-6)
    assert_close(ours.predict(**AT)["sd"], theirs.predict(**AT)["sd"])
    with pytest.raises(ValueError, match="nothing to weigh"):
        ours.correct(draws=100, **QUIET)
    with pytest.warns(UserWarning, match="can hardly judge"):
        pmde.validate(ours, **QUIET)

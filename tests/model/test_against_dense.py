"""The chain solver equals the closed-form kernel GP, and its gradients equal differences."""

import numpy as np
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import (
    as_point,
    assert_close,
    assert_draws_follow,
    assert_gradient,
    assert_matches_dense,
    dense_fit,
    free,
    random_case,
    seeds,
    value_and_gradient,
)
from scipy import linalg, stats

from pmde import ODE, SDE, D, Start, StateSpace

sizes = st.integers(1, 6)
starts = st.sampled_from(["stationary", "given", "earlier", "diffuse"])


def prior_mean(case, times):
    c, mean = case.coefficients, case.coefficients["mean"]
    if case.start not in ("given", "earlier"):
        return mean
    elapsed = times - case.t.min() + 3 * (case.start == "earlier")
    if case.kind is SDE:
        moves = [linalg.expm(c["A"] * h) for h in elapsed]
    else:
        moves = [np.linalg.matrix_power(c["A"], int(h)) for h in elapsed]
    return c["C"] @ np.array(moves) @ c["m0"] + mean


@settings(max_examples=150)
@given(seeds, sizes, st.booleans(), starts)
def test_density_mean_and_variance(seed, n, discrete, start):
    case = random_case(seed, n, discrete, start)
    at = case.t.min() + np.array([1, 4, 40]) * (1 if discrete else 0.37)
    mean = prior_mean(case, np.append(case.t, at))
    assert_matches_dense(case.process(), case.t, case.y, case.coefficients["sigma"], at, mean=mean)


@settings(max_examples=40)
@given(seeds, sizes, st.booleans(), starts, st.booleans())
def test_model_density_and_gradient_for_every_coefficient(seed, n, discrete, start, correlated):
    case = random_case(seed, n, discrete, start)
    rng, p = np.random.default_rng(seed), case.y.shape[1]
    chol = np.eye(p) + np.tril(rng.normal(size=(p, p)), -1)
    point = as_point(**case.coefficients, chol=chol, offset=rng.normal(size=case.y.shape))
    kind = "chol" if correlated else "sigma"
    with pm.Model() as model:
        v = free(point)
        case.process(**v).observe("y", case.t, case.y, offset=v["offset"], **{kind: v[kind]})
    function, mean = value_and_gradient(model), prior_mean(case, case.t)
    y, errors = case.y - point["offset"], {kind: point[kind]}
    assert_close(function(point)[0], dense_fit(case.process(), case.t, y, mean=mean, **errors)[0])
    assert_gradient(function, point)


@pytest.mark.parametrize("sigma", [0.3, 1e-6, 0.0])
@pytest.mark.parametrize("rows", [40, 400])
def test_sums_with_partly_diffuse_terms_through_steady_stretches(sigma, rows):
    """Even steps with holes enter and leave the steady state; small sigma needs square roots."""
    rng = np.random.default_rng(1)
    t = np.arange(rows) * 0.7 + 5.0 * (np.arange(rows) > rows // 2)
    y = np.sin(t) + rng.normal(size=rows)
    y[[3, rows - 10, rows - 9]] = np.nan
    point = as_point(a=0.8, b=2.0, c=1.5, q=0.7, zero=0.4, lead=1.3)

    def process(a, b, c, q, zero, lead):
        drift = ODE(lead * D**2 + a * D, q)
        return drift + ODE((D + c) * (D**2 + a * D + b), 1.0, output=D + zero) + ODE(D + c, q)

    with pm.Model() as model:
        process(**free(point)).observe("y", t, y, sigma)
    function = value_and_gradient(model)
    assert_close(function(point)[0], dense_fit(process(**point), t, y, sigma)[0])
    assert_gradient(function, point)
    assert_matches_dense(process(**point), t, y, sigma, at=[-3.0, 1.0, t[-1] + 4])


def test_errors_that_vary_by_row_have_their_gradient():
    rng = np.random.default_rng(2)
    t, y = np.arange(200.0), rng.normal(size=200)
    point = as_point(sigma=np.where(t < 120, 0.5, rng.uniform(0.2, 1, 200)), rate=0.9)
    with pm.Model() as model:
        v = free(point)
        ODE(D + v["rate"], 0.8).observe("y", t, y, v["sigma"])
    function = value_and_gradient(model)
    assert_close(function(point)[0], dense_fit(ODE(D + 0.9, 0.8), t, y, point["sigma"])[0])
    assert_gradient(function, point)


@pytest.mark.parametrize("start", ["stationary", "earlier", "diffuse"])
@pytest.mark.parametrize("discrete", [False, True])
def test_paths_are_joint_draws(start, discrete):
    case = random_case(3, 3, discrete, start, rows=8)
    sigma, at = case.coefficients["sigma"], case.t.max() + np.array([1, -1, 6])
    times = np.append(case.t, at)
    _, mean, covariance = dense_fit(
        case.process(), case.t, case.y, sigma, at, mean=prior_mean(case, times)
    )
    paths = (
        case.process().condition(case.t, case.y, sigma).sample(times, draws=20_000, random_seed=0)
    )
    assert_draws_follow(paths, mean, covariance)


def test_components_states_and_noise():
    rng = np.random.default_rng(4)
    t, y, at = np.sort(rng.uniform(0, 9, 20)), rng.normal(size=20), np.linspace(-1, 10, 7)
    slow, fast = ODE(D + 0.2, 0.4, mean=3, name="slow"), ODE(D**2 + D + 9, 2, name="fast")
    posterior = (slow + fast).condition(t, y, 0.3)
    weights = np.linalg.inv((slow + fast).kernel(t) + 0.09 * np.eye(20))
    for term, level in ((slow, 3), (fast, 0)):
        cross, prediction = term.kernel(at, t), posterior.predict(at, component=term.name)
        assert_close(prediction["mean"], level + cross @ weights @ (y - 3))
        assert_close(prediction["sd"] ** 2, np.diag(term.kernel(at) - cross @ weights @ cross.T))

    both = SDE([[0, 1], [-9, -1]], [0, 2])
    cross, velocity = both.kernel(at, t)[1::2, ::2], posterior.predict(at, states=True, component=1)
    assert velocity["mean"].dims == ("time", "state")
    assert_close(velocity["mean"][:, 1], cross @ weights @ (y - 3))
    assert_close(velocity["sd"][:, 1] ** 2, 2 - np.diag(cross @ weights @ cross.T))
    noisy = posterior.predict(at, pred_noise=True)
    assert_close(noisy["sd"] ** 2, posterior.predict(at)["sd"] ** 2 + 0.09)


@pytest.mark.parametrize("operator", [D, D**2, D**3, D * (D + 0.7), D**2 * (D**2 + D + 4)])
@pytest.mark.parametrize("sigma", [0.2, 0.0])
def test_diffuse_starts_and_backcasts(operator, sigma):
    rng = np.random.default_rng(5)
    t, y = np.arange(9) * 0.8 + rng.uniform(0, 0.3, 9), rng.normal(size=9)
    assert_matches_dense(ODE(operator, 0.6), t, y, sigma, at=[-1.0, 2.2, 8.0])


def test_terms_of_a_sum_start_at_their_own_times():
    t, y = np.array([1.0, 1.5, 3, 4]), np.array([0.3, -1, 2, 0.5])
    early, late = ODE(D, 0.5, start=Start(2, 0.3, time=-2)), ODE(D + 1, 1, start=Start(0, 2))
    assert_close((early + late).kernel([1.0]), [[0.09 + 0.25 * 3 + 4]])
    assert_matches_dense(early + late + ODE(D**2, 1), t, y, 0.2, at=[2.0, 6.0], mean=2)


def test_exact_readings_pin_a_noiseless_line():
    posterior = ODE(D**2, 0).condition([1, 3], [2.0, 8.0], 0)
    assert_close(posterior.predict([0, 2, 5])["mean"], [-1, 5, 14])
    assert_close(posterior.log_marginal_likelihood(), -np.log(2))
    assert posterior.predict([5])["sd"] < 1e-12


@given(seeds, st.integers(1, 4), st.booleans(), st.sampled_from(["stationary", "given", "earlier"]))
def test_inverse_precision_is_the_kernel(seed, n, discrete, start):
    case = random_case(seed, n, discrete, start)
    rng = np.random.default_rng(seed)
    t = rng.permutation(
        np.unique(case.t.min() + np.cumsum([0, 1, 2, 1, 3]) * (1 if discrete else 0.3))
    )
    square = np.linalg.qr(rng.normal(size=(n, n)))[0] * rng.uniform(0.5, 2, n)
    process, C = case.process(G=square, S0=square.T), np.kron(np.eye(5), case.coefficients["C"])
    R, u = process.regularizer(t)
    assert_close(C @ np.linalg.inv(process.precision(t).toarray()) @ C.T, process.kernel(t))
    mean = (C @ np.linalg.solve(R.toarray(), u)).reshape(5, -1) + case.coefficients["mean"]
    assert_close(mean, np.broadcast_to(prior_mean(case, t), mean.shape))


def test_regularizer_is_the_papers_for_a_difference_equation():
    R, u = StateSpace(0.5, 2.0, B=3.0, start=Start(1.0, 4.0)).regularizer(
        [0, 1, 2], inputs=[9, 1, 2]
    )
    assert_close(R.toarray(), [[0.25, 0, 0], [-0.25, 0.5, 0], [0, -0.25, 0.5]])
    assert_close(u, [0.25, 1.5, 3.0])


def test_precision_of_sums_and_flat_directions():
    t, a, b = np.array([0.0, 0.4, 1.5, 2.0]), ODE(D**2, 0.5), ODE(D + 2, 3.0)
    blocks = linalg.block_diag(a.precision(t).toarray(), b.precision(t).toarray())
    assert_close((a + b).precision(t).toarray(), blocks)
    R = a.regularizer(t)[0]
    assert R.shape == (6, 8)
    assert np.abs(R @ np.column_stack([3 + 2 * t, np.full(4, 2)]).ravel()).max() < 1e-12
    assert_close(a.null_space(t), np.column_stack([np.ones(4), t]))


@settings(max_examples=25)
@given(seeds, st.integers(1, 4), st.booleans(), starts)
def test_prior_maps_normals_to_the_kernel_and_has_its_gradient(seed, n, discrete, start):
    case = random_case(seed, n, discrete, start, rows=5)
    rng, p = np.random.default_rng(seed), case.y.shape[1]
    point = as_point(**case.coefficients)
    # A nearly singular factor is exact but too sharply curved for finite differences.
    point["G"] = point["S0"] = np.eye(n) + 0.2 * rng.uniform(-1, 1, (n, n))
    with pm.Model() as model:
        f = case.process(**free(point)).prior("f", case.t)
        pm.Normal("y", f, 1, observed=rng.normal(size=(5, p)).squeeze())
    z = np.zeros((4, n))
    flat = {"f_flat": np.zeros((1, n))} if start == "diffuse" else {}
    (output,) = model.replace_rvs_by_values([f])
    path = model.compile_fn(
        output, inputs=model.value_vars, on_unused_input="ignore", mode="FAST_COMPILE"
    )
    centre = path({**point, "f_innovations": z, **flat}).ravel()
    columns = [
        path({**point, "f_innovations": e.reshape(4, n), **flat}).ravel() - centre
        for e in np.eye(4 * n)
    ]
    assert_close(np.transpose(columns) @ columns, case.process(**point).kernel(case.t))
    assert_close(centre, np.broadcast_to(prior_mean(case, case.t), (5, p)).ravel())
    moved = {name: rng.normal(size=x.shape) for name, x in {"f_innovations": z, **flat}.items()}
    assert_gradient(value_and_gradient(model), {**point, **moved})


@pytest.mark.parametrize("operator", [D**2 + D + 4, D * (D + 1)])
def test_centred_prior_is_the_regularizer(operator):
    t, x = np.array([0.3, 0.0, 1.1, 2.0]), np.random.default_rng(6).normal(size=(4, 2))
    with pm.Model() as model:
        ODE(operator, pm.Flat("q"), forcing=2.0).prior("f", t, reparameterize=False, inputs=t)
    R, u = ODE(operator, 1.3, forcing=2.0).regularizer(t, inputs=t)
    square = R.toarray()[:, np.delete(np.arange(8), [2] * (8 - len(u)))]
    expected = stats.norm.logpdf(R @ x.ravel() - u).sum() + np.linalg.slogdet(square)[1]
    function, point = value_and_gradient(model), as_point(q=1.3, f_states=x)
    assert_close(function(point)[0], expected)
    assert_gradient(function, point)

"""Poles and responses agree with python-control, and with the process itself."""

import arviz as az
import control
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import assert_close, seeds, stable_matrix
from scipy import integrate, signal

from pmde import ODE, SDE, D, Dynamics, Start, StateSpace


@settings(max_examples=25)
@given(seeds, st.integers(1, 5), st.booleans())
@pytest.mark.filterwarnings("ignore:System has direct feedthrough")
def test_responses_agree_with_python_control(seed, n, discrete):
    rng = np.random.default_rng(seed)
    A, B, C, through = (
        stable_matrix(rng, n, discrete),
        *(rng.normal(size=s) for s in [(n, 2), (3, n), (3, 2)]),
    )
    process = (StateSpace if discrete else SDE)(A, 0, B=B, C=C, D=through, start=Start(0, 0))
    dynamics, t, omega = (
        Dynamics(process),
        np.arange(30) * (1 if discrete else 0.2),
        np.geomspace(0.01, 3, 20),
    )
    theirs = dynamics.to_control() if discrete else control.ss(A, B, C, through)

    assert_close(dynamics.gain(), control.dcgain(theirs))
    for ours, respond in [
        (dynamics.step_response, control.step_response),
        (dynamics.impulse_response, control.impulse_response),
    ]:
        assert_close(ours(t).transpose("output", "input", "time"), respond(theirs, t).outputs)
    bode = dynamics.frequency_response(omega).transpose("output", "input", "omega")
    assert_close(
        bode.magnitude * np.exp(1j * bode.phase), control.frequency_response(theirs, omega).complex
    )
    modes, (frequency, damping, poles) = dynamics.modes(), control.damp(theirs, doprint=False)
    assert_close(np.sort(modes["real"] + 1j * modes["imag"]), np.sort(poles))
    assert_close(modes.natural_frequency, np.sort(frequency))
    assert_close(modes.damping_ratio, damping[np.argsort(frequency)])
    assert_close(modes.time_constant * modes.damping_ratio * modes.natural_frequency, np.ones(n))

    # The exported systems give the process's own outputs, whatever their timing conventions.
    u = np.vstack([np.zeros(2), rng.normal(size=(29, 2))])
    ours, exported = process.simulate(t, inputs=u)[0, 0], dynamics.to_scipy()
    if discrete:
        assert_close(signal.dlsim(exported, u)[1], ours)
        assert_close(control.forced_response(theirs, t, u.T).outputs.T, ours)
    else:
        assert_close(signal.lsim(exported, u, t, interp=False)[1], ours)


@pytest.mark.parametrize(
    ("process", "top"),
    [(ODE(D**2 + D + 4, 2, output=D + 1) + ODE(D + 3, 1), np.inf), (StateSpace(-0.6, 2), np.pi)],
)
def test_the_spectrum_integrates_to_the_variance(process, top):
    dynamics = Dynamics(process)
    area = integrate.quad(lambda omega: dynamics.noise_spectrum(omega).item(), 0, top)[0]
    assert_close(area / np.pi, process.kernel([0]), 1e-7)


def test_results_are_posteriors_with_labels():
    stiffness = np.random.default_rng(0).uniform(4, 9, (2, 50, 2))
    idata = az.from_dict(
        {"posterior": {"k": stiffness}}, dims={"k": ["rig"]}, coords={"rig": ["x", "y"]}
    )
    with pm.Model(coords={"rig": ["x", "y"]}):
        process = ODE(D**2 + D + pm.HalfNormal("k", dims="rig"), 1, forcing=[2, 1]) + ODE(D, 1)
        inputs = pd.DataFrame({"push": [1, 0], "pull": [0, 1]})
        posterior = process.observe(
            "f", [0, 0], [1, 2], 1, inputs=inputs, unit=["y", "x"], unit_dim="rig"
        )
    for dynamics in (Dynamics(process, idata, unit_dim="rig"), Dynamics(posterior, idata)):
        assert_close(
            dynamics.modes().natural_frequency.sel(unit="y", pole=0), stiffness[..., 1] ** 0.5
        )
        assert_close(dynamics.to_scipy(chain=1, draw=3, unit="x").A[1, 0], -stiffness[1, 3, 0])
    assert_close(dynamics.gain().sel(input="push"), 2 / stiffness)
    assert dynamics.step_response().dims == ("chain", "draw", "unit", "time", "input")
    assert len(az.summary(dynamics.gain())) == 4
    assert len(az.summary(dynamics.modes().isel(pole=0), kind="stats")) == 10


def test_what_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="no inputs"):
        Dynamics(ODE(D + 1, 1)).step_response()
    integrator = Dynamics(ODE(D, 1, forcing=2))
    with pytest.raises(ValueError, match="no steady state"):
        integrator.gain()
    assert_close(integrator.step_response([3, 0, 1]), [6, 0, 2])

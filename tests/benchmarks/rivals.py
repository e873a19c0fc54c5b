"""Log density plus gradient of a two-state model on even steps, in each library."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import jax
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
import series
import tinygp
from statsmodels.tsa.statespace.sarimax import SARIMAX
from timing import compiled, seconds_per_call, table

HERE, ROWS, DENSE_ROWS = Path(__file__).parent, 10_000, 1000


def with_tinygp(t, y):
    def density(logs):
        sd, w, quality, sigma = jax.numpy.exp(logs)
        kernel = tinygp.kernels.quasisep.SHO(w, quality, sd)
        return tinygp.GaussianProcess(kernel, t, diag=sigma**2, assume_sorted=True).log_probability(
            y
        )

    jax.config.update("jax_enable_x64", True)
    function = jax.jit(jax.value_and_grad(density))
    return lambda: jax.block_until_ready(function(np.log([1, 2, 4, 0.3])))


def with_statsmodels(y):
    model, point = SARIMAX(y, order=(2, 0, 0), measurement_error=True), [1.9, -0.95, 0.09, 0.007]
    return lambda: (model.loglike(point), model.score(point))


def with_gp(t, y):
    with pm.Model() as model:
        sd, length, sigma = map(pm.LogNormal, ["sd", "length", "sigma"])
        gp = pm.gp.Marginal(cov_func=sd**2 * pm.gp.cov.Matern32(1, length))
        gp.marginal_likelihood("y", t[:, None], y, sigma)
    return compiled(model)


def with_extras(y, backend):
    """pymc-extras needs an older PyMC. A newer NumPy than ours may be one that Numba lacks."""
    names = "pymc-extras", f"jax=={jax.__version__}", f"numpy=={np.__version__}", "threadpoolctl"
    packages = [f"--with={name}" for name in names]
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, y)
        command = ["uv", "run", "--isolated", "--no-project", "--compile-bytecode", *packages]
        output = subprocess.check_output([*command, HERE / "extras.py", file.name, backend])
    return float(output.split()[-1])


def measure():
    t = np.arange(ROWS) * 0.1
    y, model = series.readings(t), partial(series.model, t=t)
    calls = {name: compiled(model(name, y=y)) for name in ("pmde", "celerite2")}
    calls |= {"tinygp": with_tinygp(t, y), "statsmodels": with_statsmodels(y)}
    calls["pm.gp, on 1,000 points"] = with_gp(t[:DENSE_ROWS], y[:DENSE_ROWS])
    times = seconds_per_call(calls, rounds=10)
    times |= {f"pymc-extras, {name}": with_extras(y, name) for name in ("JAX", "Numba")}
    ns = {name: x * 1e9 / (DENSE_ROWS if "pm.gp" in name else ROWS) for name, x in times.items()}
    ns = dict(sorted(ns.items(), key=lambda item: item[1]))

    figure, ax = plt.subplots(figsize=(7, 2.8), layout="constrained")
    ax.plot(list(ns.values()), list(ns), "o")
    ax.set(xscale="log", xlabel="log density and gradient, ns a point", ylim=(len(ns) - 0.5, -0.5))
    ax.grid(color="0.9")
    figure.savefig(HERE.parents[1] / "docs" / "images" / "benchmarks.png", dpi=100)
    rows = [[name, f"{x:,.0f}", f"{x / ns['pmde']:,.1f}×"] for name, x in ns.items()]
    return table(["Library", "ns a point", "Over pmde"], rows)

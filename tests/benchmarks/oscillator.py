"""Log density plus gradient of one oscillator on 100,000 points, beside celerite2."""

import numpy as np
import pymc as pm
from celerite2.pymc import GaussianProcess, terms
from timing import compiled, seconds_per_call

from pmde import ODE, D

ROWS = 100_000


def oscillator(sd, frequency, quality):
    noise = sd * (2 * frequency**3 / quality) ** 0.5
    return ODE(D**2 + frequency / quality * D + frequency**2, noise)


def model(library, t, y):
    with pm.Model() as model:
        medians = {"sd": 1.0, "frequency": 2.0, "quality": 4.0, "sigma": 0.3}
        sd, w, quality, sigma = (pm.LogNormal(n, np.log(m), 0.1) for n, m in medians.items())
        if library == "pmde":
            oscillator(sd, w, quality).observe("y", t, y, sigma)
        else:
            term = terms.SHOTerm(sigma=sd, w0=w, Q=quality)
            GaussianProcess(term, t=t, yerr=sigma).marginal("y", observed=y)
    return model


rng = np.random.default_rng(0)
designs = {
    "even, 31 a period": np.arange(ROWS) * 0.1,
    "uneven, 31 a period": np.cumsum(rng.exponential(0.1, ROWS)),
    "uneven, 10 a period": np.cumsum(rng.exponential(0.314, ROWS)),
    "uneven, 3 a period": np.cumsum(rng.exponential(1.05, ROWS)),
}
print("| Readings | pmde, ns a point | celerite2, ns a point | Speed-up |\n|---|---|---|---|")
for name, t in designs.items():
    y = oscillator(1, 2, 4).simulate(t, sigma=0.3, random_seed=rng).values.ravel()
    ours, theirs = seconds_per_call(
        {x: compiled(model(x, t, y)) for x in ("pmde", "celerite2")}
    ).values()
    print(
        f"| {name} | {ours / ROWS * 1e9:.0f} | {theirs / ROWS * 1e9:.0f} | {theirs / ours:.1f}× |"
    )

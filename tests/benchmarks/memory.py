"""Peak memory of the whole process for a million uneven points. Linux only."""

import resource

import numpy as np
import pymc as pm
from timing import compiled

from pmde import ODE, D


def report(stage):
    print(f"{stage}: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6:.0f} MB")


report("imports")
rng = np.random.default_rng(0)
t, y = np.cumsum(rng.exponential(0.1, 1_000_000)), rng.normal(size=1_000_000)
with pm.Model() as model:
    c, k, push, sigma = (pm.LogNormal(name) for name in ("c", "k", "push", "sigma"))
    posterior = ODE(D**2 + c * D + k, push).observe("y", t, y, sigma)
compiled(model)()
report("log density and gradient")
posterior.predict(idata=dict.fromkeys(("c", "k", "push", "sigma"), 1.0))
report("and then mean and sd at every point")

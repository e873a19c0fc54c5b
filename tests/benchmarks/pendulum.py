"""The README's model from start to summary, with the library that the argument names."""

import sys

import arviz as az
import numpy as np
import pymc as pm

rng = np.random.default_rng(0)
t = np.sort(rng.uniform(0, 12, 50))
y = 0.2 * np.sin(5 * t + np.sin(t)) + 0.02 * rng.normal(size=50)

with pm.Model():
    damping, stiffness = pm.LogNormal("damping", 0, 1), pm.LogNormal("stiffness", 3, 1)
    push, sigma = pm.HalfNormal("push", 2), pm.HalfNormal("sigma", 0.1)
    if sys.argv[1] == "pmde":
        from pmde import ODE, D

        ODE(D**2 + damping * D + stiffness, push).observe("angle", t, y, sigma)
    else:
        from celerite2.pymc import GaussianProcess, terms

        sd, w = push / (2 * damping * stiffness) ** 0.5, stiffness**0.5
        term = terms.SHOTerm(sigma=sd, w0=w, Q=w / damping)
        GaussianProcess(term, t=t, yerr=sigma).marginal("angle", observed=y)
    idata = pm.sample(random_seed=0, progressbar=False)
print(az.summary(idata))

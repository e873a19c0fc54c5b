"""Identify c₂ from 50 simulated pendulums, and predict inside their gaps.

The settings are those of examples/paper.py. Damping, noise and sigma are known.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV, KFold

from pmde.sklearn import ProcessKernel

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from paper import GAP, SIGMA, TIMES, gaussian_fit, periodic, simulate

C2 = np.arange(5, 60.1, 0.5)
FIELDS = {c2: periodic(c2) for c2 in C2}


def study(seed):
    angle, rows, y = simulate(np.random.default_rng(seed))
    t = TIMES[rows]
    fits = [field.condition(t, y, SIGMA) for field in FIELDS.values()]
    evidence = [fit.log_marginal_likelihood() for fit in fits]
    search = GridSearchCV(
        KernelRidge(alpha=SIGMA**2, kernel=ProcessKernel(lambda c2=25: FIELDS[c2])),
        {"kernel__c2": C2},
        cv=KFold(10, shuffle=True, random_state=seed),
        scoring="neg_mean_squared_error",
    ).fit(t[:, None], y)
    gaussian_evidence, gaussian_mean, _ = gaussian_fit(t, y)
    means = {
        "marginal likelihood": fits[np.argmax(evidence)].predict()["mean"].values,
        "cross-validation": search.predict(TIMES[:, None]),
        "Gaussian": gaussian_mean,
    }
    return {
        "c2, marginal likelihood": C2[np.argmax(evidence)],
        "c2, cross-validation": search.best_params_["kernel__c2"],
        **{f"gap, {name}": np.mean((x - angle)[GAP] ** 2) ** 0.5 for name, x in means.items()},
        "nats over Gaussian": max(evidence) - gaussian_evidence,
    }


results = pd.DataFrame(map(study, range(50)))
print(results.describe(percentiles=[0.05, 0.5, 0.95]).T.round(3).to_string())
for name in ("marginal likelihood", "cross-validation"):
    wins = (results[f"gap, {name}"] < results["gap, Gaussian"]).sum()
    print(f"By {name}, the error in the gap is below the Gaussian kernel's in {wins} of 50")
print(f"The evidence is above the Gaussian's in {(results['nats over Gaussian'] > 0).sum()} of 50")

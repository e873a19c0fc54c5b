"""A level and a season of many states, beside statsmodels' value alone."""

from functools import partial

import numpy as np
import pymc as pm
import statsmodels.api as sm
from timing import compiled, seconds_per_call, table

from pmde import DifferenceEquation, L, kernels

ROWS = 2000


def calls(period, gaps, waves):
    rng, t = np.random.default_rng(0), np.arange(ROWS)
    y = np.cumsum(0.1 * rng.normal(size=ROWS)) + rng.normal(size=period)[t % period]
    y = np.where(rng.random(ROWS) < 0.1 * (gaps != "None"), np.nan, y + rng.normal(size=ROWS))
    kept = ~np.isnan(y) | (gaps == "NaN")
    with pm.Model() as model:
        level, drift, sigma = (pm.LogNormal(name, -1) for name in ("level", "drift", "sigma"))
        dummies = DifferenceEquation(sum(L**j for j in range(period)), drift)
        season = kernels.seasonal(period, drift) if waves else dummies
        (DifferenceEquation(1 - L, level) + season).observe("y", t[kept], y[kept], sigma)
    kind = {"freq_seasonal": [{"period": period}]} if waves else {"seasonal": period}
    theirs = sm.tsa.UnobservedComponents(y, "llevel", **kind)
    return {"pmde": compiled(model), "statsmodels": partial(theirs.loglike, [np.exp(-1)] * 3)}


def measure():
    rows, cases = [], [("None", False), ("NaN", False), ("Rows left out", False), ("NaN", True)]
    for period in (24, 52):
        for gaps, waves in cases:
            ours, theirs = (
                1e3 * x for x in seconds_per_call(calls(period, gaps, waves), 15).values()
            )
            figures = f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.1f}×"
            rows.append([period, "Waves" if waves else "Dummies", gaps, *figures])
    return table(["States", "Season", "Gaps", "pmde, ms", "statsmodels, ms", "Ratio"], rows)

"""Population models of published dosing records."""

import os
import time
from pathlib import Path

import arviz as az
import pandas as pd
import pymc as pm
from timing import table

from pmde import SDE, Doses, Varying


def read(name):
    return pd.read_csv(Path(os.environ["PMDE_REFERENCE_DATA"]) / name)


def pooled(name, guess, centred=False):
    centre, spread = pm.Normal(f"log_{name}", guess, 1), pm.HalfNormal(f"sd_{name}", 0.5)
    if centred:
        return pm.LogNormal(name, centre, spread, dims="ID")
    return pm.math.exp(centre + spread * pm.Normal(f"z_{name}", dims="ID"))


def phenobarbital():
    d = read("phenobarbital.csv")
    with pm.Model(coords={"ID": d.ID.unique()}) as model:
        cl, v = pooled("cl", -5) * Varying("WT"), pooled("v", 0, True) * Varying("WT")
        error, y = pm.HalfNormal("error", 1), d.DV.where(d.MDV == 0)
        rows = {"unit": d.ID, "unit_dim": "ID", "doses": Doses.from_records(d), "covariates": d}
        SDE(-cl / v, 0, C=1 / v).observe(
            "conc", d.TIME, y, likelihood=lambda f: pm.Normal.dist(f, error * f), **rows
        )
    return model


def warfarin():
    d = read("warfarin.csv").query("dvid == 'cp'")
    codes, subjects = pd.factorize(d.id)
    with pm.Model(coords={"ID": subjects}) as model:
        size, ka, lag = Varying("wt") / 70, pooled("ka", 0, True), pooled("lag", -0.3, True)
        cl, v = pooled("cl", -2, True) * size**0.75, pooled("v", 2, True) * size
        doses = Doses.from_records(d, lag=lag[codes])
        rows = {"unit": d.id, "unit_dim": "ID", "doses": doses, "covariates": d}
        body = SDE([[-ka, 0], [ka, -cl / v]], 0, C=[0, 1 / v])
        body.observe("conc", d.time, d.dv.where(d.evid == 0), pm.HalfNormal("sigma", 1), **rows)
    return model


def measure():
    rows = []
    for name, build, shown in [
        ("Phenobarbital", phenobarbital, {"log_cl": "−5.367 (0.042)", "log_v": "0.009 (0.026)"}),
        ("Warfarin", warfarin, {"log_lag": ""}),
    ]:
        start = time.perf_counter()
        idata = pm.sample(
            3000,
            model=build(),
            chains=4,
            cores=2,
            target_accept=0.9,
            random_seed=0,
            progressbar=False,
        )
        seconds, summary = time.perf_counter() - start, az.summary(idata, round_to="none")
        found = (f"`{x}` {summary['mean'][x]:.3f} ({summary.sd[x]:.3f})" for x in shown)
        checks = f"{summary.r_hat.max():.3f}", int(idata.sample_stats.diverging.sum())
        rows.append([name, f"{seconds:.0f}", *checks, ", ".join(found), ", ".join(shown.values())])
    return table(["Data", "Seconds", "R-hat", "Divergences", "Mean (sd)", "nlmixr2"], rows)

"""A Matérn field's log density plus gradient, beside CHOLMOD's numeric factorisation alone."""

import resource
import time

import cvxopt
import numpy as np
import pymc as pm
from cvxopt import cholmod
from scipy import sparse
from threadpoolctl import threadpool_limits
from timing import compiled, seconds_per_call

from pmde import Field, Grid, laplacian

rng = np.random.default_rng(0)


def problem(side):
    """A Neumann grid, and readings at a quarter of its cells."""
    cells = rng.choice(side**2, side**2 // 4, replace=False)
    points = np.column_stack(np.divmod(cells, side))
    return Grid(dict.fromkeys("xy", np.arange(side))), cells, points, rng.normal(size=len(cells))


print("| Grid | pmde, ms | CHOLMOD, ms | Ratio |\n|---|---|---|---|")
for side in (128, 256):
    grid, cells, points, y = problem(side)
    with pm.Model() as model:
        kappa, noise, sigma = (pm.LogNormal(name, -1, 0.1) for name in ("kappa", "noise", "sigma"))
        Field(kappa**2 - laplacian, grid, noise).observe("y", points, y, sigma)
    P = Field(np.exp(-2) - laplacian, grid).precision() + sparse.diags_array(
        np.bincount(cells, minlength=side**2) * 1.0
    )
    P = sparse.tril(P).tocoo()
    P = cvxopt.spmatrix(P.data, P.row.tolist(), P.col.tolist())
    factor = cholmod.symbolic(P)
    calls = {
        "pmde": compiled(model),
        "CHOLMOD": lambda P=P, factor=factor: cholmod.numeric(P, factor),
    }
    ours, theirs = seconds_per_call(calls, rounds=10).values()
    print(f"| {side}² | {ours * 1e3:.0f} | {theirs * 1e3:.0f} | {ours / theirs:.1f}× |")

grid, _, points, y = problem(512)
with threadpool_limits(1):
    start = time.perf_counter()
    assert np.isfinite(Field(0.1 - laplacian, grid).condition(points, y, 0.3).predict()["sd"]).all()
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
print(
    f"Mean and sd on 512²: {time.perf_counter() - start:.0f} s; the process peaked at {peak:.1f} GB"
)

"""Print pymc-extras' seconds for a log density and gradient, from an environment of its own."""

import sys

import numpy as np
import pandas as pd
import pymc as pm
from pymc_extras.statespace import BayesianSARIMAX
from timing import seconds_per_call

y = np.load(sys.argv[1])
ar2 = BayesianSARIMAX(order=(2, 0, 0), measurement_error=True, verbose=False)
with pm.Model(coords=ar2.coords) as model:
    pm.Normal("ar_params", [1.9, -0.95], 0.01, dims="lag_ar")
    pm.LogNormal("sigma_state", -2.5, 0.1)
    pm.LogNormal("sigma_obs", -1.2, 0.1)
    ar2.build_statespace_graph(
        pd.DataFrame({"y": y}, pd.date_range("2000", periods=len(y), freq="h"))
    )

point = model.initial_point()
if sys.argv[2] == "JAX":
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    function = jax.jit(jax.value_and_grad(get_jaxified_logp(model)))
    values = [point[x.name] for x in model.value_vars]

    def call():
        return jax.block_until_ready(function(values))

else:
    from timing import compiled

    call = compiled(model)
assert np.isfinite(call()[0])
print(*seconds_per_call({"call": call}, rounds=10).values())

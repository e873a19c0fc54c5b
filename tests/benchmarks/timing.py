"""Timing the compiled log density and gradient of PyMC models, on one thread."""

import time
import warnings

import numpy as np
from threadpoolctl import threadpool_limits


def seconds_per_call(models, rounds=40):
    """The median time for each named model. Calls alternate, so drift affects all alike."""
    calls = {}
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore"):  # celerite2 runs in object mode
            function = model.logp_dlogp_function(ravel_inputs=True)
        function.set_extra_values({})
        point = np.concatenate([np.ravel(x) for x in model.initial_point().values()])
        assert np.isfinite(function(point)[0])
        calls[name] = function, point
    times = {name: [] for name in models}
    with threadpool_limits(1):
        for _ in range(rounds):
            for name, (function, point) in calls.items():
                function(point)
                start = time.perf_counter()
                function(point)
                times[name].append(time.perf_counter() - start)
    return {name: np.median(values) for name, values in times.items()}

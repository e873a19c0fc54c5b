"""Timing the compiled log density and gradient of PyMC models, on one thread."""

import os
import subprocess
import time
import warnings
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits


def compiled(model):
    """A call of the function that PyMC's NUTS uses, at the model's initial point."""
    with warnings.catch_warnings(action="ignore"):  # celerite2 runs in object mode
        function = model.logp_dlogp_function(ravel_inputs=True)
    function.set_extra_values({})
    point = np.concatenate([np.ravel(x) for x in model.initial_point().values()])
    assert np.isfinite(function(point)[0])
    return partial(function, point)


def moving(model, sd):
    """Like `compiled`, but each call is at a new normal draw around that point."""
    call, rng = compiled(model), np.random.default_rng(0)
    (point,) = call.args
    return lambda: call.func(point + sd * rng.normal(size=len(point)))


def sampled(ready, **options):
    """Two chains of a model that nutpie has compiled, as `pm.sample` runs them, and the seconds."""
    import nutpie  # which the rivals' own environment lacks

    with threadpool_limits(1):
        start = time.perf_counter()
        idata = nutpie.sample(ready, chains=2, cores=2, progress_bar=False, **options)
        return idata, time.perf_counter() - start


def seconds_per_call(calls, rounds=40):
    """The median time of each named call. They take turns, so drift affects all alike."""
    times = {name: [] for name in calls}
    with threadpool_limits(1):
        for _ in range(rounds):
            for name, call in calls.items():
                call()
                start = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - start)
    return {name: np.median(values) for name, values in times.items()}


class RSession(subprocess.Popen):
    """R on one thread, kept open so that its calls can take turns with ours."""

    def __init__(self, setup):
        loop = "input <- file('stdin', 'r'); while (length(x <- readLines(input, 1))) "
        loop += "{ capture.output(invisible(eval(parse(text=x)))); writeLines('done') }"
        threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        super().__init__(["Rscript", "-e", loop], env=os.environ | threads, **pipes)
        self(setup)

    def __call__(self, line):
        print(line, file=self.stdin, flush=True)
        assert "done\n" in self.stdout, f"R failed on {line}"


def table(header, rows):
    """A table in Markdown."""
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)

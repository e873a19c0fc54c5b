"""Sampling one model again and again, with new data and no new compilation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Real

import arviz as az
import numpy as np
import nutpie
import pymc as pm
import pytensor
import xarray as xr
from nutpie.compile_pymc import CompiledPyMCModel
from pymc.backends.arviz import find_observations
from pymc.initial_point import make_initial_point_fn
from pymc.model.core import BaseModel

from pmde._inputs.arrays import INTERPRETED
from pmde._inputs.models import COMPILING, check_count, plain_coords


@dataclass(frozen=True)
class Settings:
    """What each fit passes to its sampler."""

    draws: int
    tune: int
    chains: int
    target_accept: float

    @classmethod
    def read(cls, draws: int, tune: int, chains: int, target_accept: float) -> "Settings":
        """Check the settings now, so that a mistake is one error and not many failed fits."""
        if not isinstance(target_accept, Real) or not 0 < float(target_accept) < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {target_accept!r}.")
        counts = ("draws", draws, 20), ("tune", tune, 1), ("chains", chains, 2)
        draws, tune, chains = (check_count(*count) for count in counts)
        return cls(draws, tune, chains, float(target_accept))


class Sampler:
    """Takes over a copy of a model, and makes the `observed` variables' values replaceable."""

    def __init__(self, model: BaseModel, settings: Settings, observed: Iterable[str] = ()) -> None:
        self.model, self.settings = model, settings
        self.data = {variable.name: variable for variable in model.data_vars}
        values = find_observations(model)
        for name in observed:
            value = pytensor.shared(np.array(values[name]), name=name, shape=values[name].shape)
            self.data[name] = model.rvs_to_values[model[name]] = value
            model.values_to_rvs[value] = model[name]
        self._builds: dict[tuple, CompiledPyMCModel] = {}
        if not model.discrete_value_vars:
            self._build()

    def sample(self, data: Mapping[str, np.ndarray], rng: np.random.Generator) -> xr.DataTree:
        """Run the chains, one after another, with `data` in place of the values of those names."""
        for name, value in data.items():
            self.data[name].set_value(value)
        seed, options = int(rng.integers(2**31)), {"cores": 1, **vars(self.settings)}
        if self.model.discrete_value_vars:
            return self._step(seed, options)
        build = self._build()
        current = {x.name: x.get_value() for x in build.shared_var_keys if x.name}
        # A blocking call would swallow KeyboardInterrupt, and return the chains cut short.
        options |= {"blocking": False, "progress_bar": False, "save_warmup": False}
        running = nutpie.sample(build.with_data(**current), seed=seed, **options)
        try:
            return running.wait()
        except KeyboardInterrupt:
            running.cancel()
            raise
        except RuntimeError:
            with COMPILING:  # nutpie gives only an error code; this names the cause
                self.model.check_start_vals(self.model.initial_point(seed), mode=INTERPRETED)
            raise

    def _step(self, seed: int, options: dict[str, int]) -> xr.DataTree:
        """PyMC's own samplers, for discrete variables."""
        quiet = {"quiet": True, "progressbar": False, "compute_convergence_checks": False}
        steps: list[None] = []
        if not self.model.continuous_value_vars:
            options = {name: value for name, value in options.items() if name != "target_accept"}
        with COMPILING:
            idata = pm.sample(
                model=self.model,
                random_seed=seed,
                idata_kwargs={"coords": plain_coords(self.model)},
                callback=lambda **_: steps.append(None),
                **options,
                **quiet,
            )
        if len(steps) < options["chains"] * (options["tune"] + options["draws"]):
            raise KeyboardInterrupt  # which pm.sample swallowed
        return idata

    def _build(self) -> CompiledPyMCModel:
        """The compiled model. nutpie fixes the shapes of what it stores, so each set has one."""
        with COMPILING:
            shapes = self._shapes() if self.model.data_vars else ()
            if shapes not in self._builds:
                self._builds[shapes] = nutpie.compile_pymc_model(self.model)
        return self._builds[shapes]

    @cached_property
    def _shapes(self) -> Callable[[], tuple]:
        model = self.model
        start = make_initial_point_fn(model=model)
        stored = model.compile_fn(
            [x.shape for x in model.unobserved_value_vars],
            inputs=model.value_vars,
            mode=INTERPRETED,
            on_unused_input="ignore",
        )
        return lambda: tuple(map(tuple, stored(start(0))))


def diagnose(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """R-hat, and the lesser of bulk and tail ESS, for draws of shape (chain, draw, quantity)."""
    array = xr.DataArray(draws, dims=["chain", "draw", "quantity"])
    with np.errstate(divide="ignore", invalid="ignore"):  # a constant has neither
        ess = np.fmin(az.ess(array, method="bulk"), az.ess(array, method="tail"))
        return np.asarray(az.rhat(array)), np.asarray(ess)


def flatten(idata: xr.DataTree, names: Iterable[str]) -> np.ndarray:
    """The draws of some variables, side by side, with shape (chain, draw, quantity)."""
    arrays = [np.asarray(idata["posterior"][name]) for name in names]
    return np.concatenate([x.reshape(*x.shape[:2], -1) for x in arrays], axis=2, dtype=float)


def health(idata: xr.DataTree, r_hat: np.ndarray, ess: np.ndarray) -> dict[str, float]:
    """A fit's worst R-hat and ESS, and its divergences."""
    diverging = idata["sample_stats"].to_dataset().get("diverging", 0)
    return {
        "r_hat": float(np.fmax.reduce(r_hat)),
        "ess": float(np.fmin.reduce(ess)),
        "divergences": int(np.sum(diverging)),
    }

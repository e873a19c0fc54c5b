"""One table of the parameters and of the regression coefficients that were integrated out."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal, NamedTuple

import arviz_base
import arviz_stats
import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.base.stats_utils import round_num

from pmde._inputs.draws import Draws
from pmde._inputs.units import Units
from pmde._model.additive.coefficients import CoefficientsPart
from pmde._model.additive.weights import unweighted
from pmde._observations.observations import Observations
from pmde._posterior.effects import Effects
from pmde._posterior.mixtures.mixture import MarginalMixture
from pmde._posterior.mixtures.statistics import Results

type Filter = Literal["like", "regex"] | None

_LEAD = ("chain", "draw")


class SummaryTable(pd.DataFrame):
    """It prints every column: to five digits, or to the decimals that it was rounded to."""

    def __repr__(self) -> str:
        decimals = self.attrs.get("decimals")
        pattern = "{:.5g}" if decimals is None else f"{{:.{decimals}f}}"
        return self.to_string(float_format=pattern.format, max_rows=200)


class _Columns(NamedTuple):
    """ArviZ's names for the columns, and the probability of its interval."""

    names: list[str]
    probability: float

    @classmethod
    def of(cls, ci_prob: float | None, options: Mapping[str, object]) -> "_Columns":
        """Those that some options give, whatever the draws."""
        noise = np.random.default_rng(0).normal(size=(2, 100))
        example = arviz_stats.summary(xr.Dataset({"x": (_LEAD, noise)}), ci_prob=ci_prob, **options)
        return cls(list(example.columns), ci_prob or arviz_base.rcParams["stats.ci_prob"])

    def of_mixture(self, mixture: MarginalMixture) -> Results:
        """Each column, of which the diagnostics are NaN."""
        mean, sd = mixture.moments
        found = {"mean": mean, "sd": sd}
        if "median" in self.names:
            found["median"] = mixture.quantile(0.5)
            found["mad"] = mixture.median_deviation()
        if bounds := [name for name in self.names if name.endswith(("_lb", "_ub"))]:
            below: float | np.ndarray = (1 - self.probability) / 2
            if bounds[0].startswith("hdi"):
                below = mixture.below_shortest(self.probability)
            found[bounds[0]] = mixture.quantile(below)
            found[bounds[1]] = mixture.quantile(below + self.probability)
        return {name: found.get(name, np.full(len(mean), np.nan)) for name in self.names}

    def of_point(self, values: xr.Dataset) -> xr.Dataset:
        """Variables that have a single value, and so no spread."""
        is_centre = xr.DataArray(np.isin(self.names, ["mean", "median"]), {"summary": self.names})
        return values.where(is_centre).transpose("summary", ...)


def _regressions(observations: Observations) -> list[str]:
    parts = observations.model.sites.parts
    bare = zip(parts, map(unweighted, parts), strict=True)
    return [part.name for part, x in bare if isinstance(x, CoefficientsPart) and x.is_regression]


def _coefficients(
    observations: Observations,
    names: list[str],
    draws: Draws,
    columns: _Columns,
    correct_mean: bool,
    show: bool,
) -> xr.Dataset:
    """The columns of some regressions, each along ``{name}_coefficient``."""
    effects = Effects(observations)
    grids = {name: effects.grids[name] for name in names}
    rows = np.concatenate([grid.values for grid in grids.values()])
    mixer = effects.query.with_mean(correct_mean).mixer(draws, show)

    def solve(index: Sequence[int]) -> Iterator[Sequence[np.ndarray]]:
        return ([x[rows] for x in answer] for answer in mixer.solve(index))

    results = replace(mixer, solve=solve, entries=len(rows)).exactly(columns.of_mixture)
    table = np.array(list(results.values()))
    found = xr.Dataset()
    for name, grid in grids.items():
        coords = {"summary": columns.names, f"{name}_coefficient": grid[grid.dims[0]].values}
        found[name] = xr.DataArray(table[:, np.isin(rows, grid.values)], coords)
    return found


def _chosen(
    names: list[Hashable], var_names: str | list[str] | None, filter_vars: Filter
) -> list[Hashable]:
    """The names that ArviZ picks."""
    blank = xr.Dataset(dict.fromkeys(names, (_LEAD, [[0]])), {dim: [0] for dim in _LEAD})
    tree = xr.DataTree.from_dict({"posterior": blank})
    return list(
        arviz_base.extract(
            tree, var_names=var_names, filter_vars=filter_vars, combined=False, keep_dataset=True
        )
    )


def _population_first(parameters: xr.Dataset, units: Units) -> list[Hashable]:
    """The parameters' names, with those that have a value for each unit last."""

    def is_by_unit(name: Hashable) -> bool:
        return units.labels is not None and len(units) in parameters[name].shape[len(_LEAD) :]

    return sorted(parameters, key=is_by_unit)


def _laid_out(parts: list[xr.Dataset], layout: str) -> pd.DataFrame | xr.Dataset:
    """As ArviZ's option `fmt` says."""
    if layout == "xarray":
        return xr.merge(parts, compat="no_conflicts", join="outer")
    if layout not in ("wide", "long"):
        raise ValueError(f"fmt must be 'wide', 'long' or 'xarray', not {layout!r}.")
    frames = [arviz_base.dataset_to_dataframe(x, sample_dims=["summary"]).T for x in parts]
    table = pd.concat(frames).rename_axis(index=None, columns=None)
    return SummaryTable(table if layout == "wide" else table.T)


def tabulate(
    observations: Observations,
    draws: Draws,
    correct_mean: bool,
    show: bool,
    *,
    var_names: str | list[str] | None = None,
    filter_vars: Filter = None,
    group: str = "posterior",
    coords: Mapping[str, object] | None = None,
    sample_dims: Sequence[str] | None = None,
    fmt: str = "wide",
    ci_prob: float | None = None,
    round_to: int | str | None = "auto",
    **options: object,
) -> pd.DataFrame | xr.Dataset:
    """`Posterior.summary`."""
    if group != "posterior" or set(sample_dims or _LEAD) != set(_LEAD):
        raise ValueError(
            "summary is of the posterior, over its chains and draws. For another group or other "
            "sample_dims, use az.summary."
        )
    parameters = draws.variables()
    regressions = _regressions(observations)
    in_order = _population_first(parameters, observations.model.frame.units)
    chosen = _chosen([*in_order, *regressions], var_names, filter_vars)
    if not chosen:
        raise ValueError(
            "There is nothing to summarise: no parameter in idata and no Regression, or none that "
            "var_names picks. Pass the result of pm.sample, or for the process itself use predict."
        )
    coords = coords or {}
    options["round_to"] = "none"
    columns = _Columns.of(ci_prob, options)

    parts = []
    if names := [name for name in chosen if name in parameters]:
        own = parameters[names].sel({dim: x for dim, x in coords.items() if dim in parameters.dims})
        if draws.size > 1:
            parts.append(arviz_stats.summary(own, fmt="xarray", ci_prob=ci_prob, **options))
        else:
            parts.append(columns.of_point(own.isel(chain=0, draw=0, drop=True)))
    if names := [name for name in chosen if name in regressions]:
        if lead := {dim: x for dim, x in coords.items() if dim in _LEAD}:
            draws = Draws(parameters.sel(lead))
        own = _coefficients(observations, names, draws, columns, correct_mean, show)
        parts.append(own.sel({dim: x for dim, x in coords.items() if dim in own.dims}))
    if unknown := set(coords) - {*parameters.dims, *(f"{x}_coefficient" for x in regressions)}:
        raise ValueError(
            f"coords has {sorted(unknown)}, which no variable has. A regression's dimension is "
            "named as in regression_coefficient."
        )
    if round_to in ("auto", "none", "None"):
        return _laid_out(parts, fmt)
    digits = arviz_base.rcParams["stats.round_to"] if round_to is None else round_to
    rounded = partial(round_num, precision=digits)
    table = _laid_out([xr.apply_ufunc(rounded, x, vectorize=True) for x in parts], fmt)
    if isinstance(table, SummaryTable) and isinstance(digits, int):
        table.attrs["decimals"] = max(digits, 0)
    return table

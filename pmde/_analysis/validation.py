"""Holding a fit, and paths drawn from it, to the closed-form kernel GP."""

from numbers import Integral
from typing import Any

import arviz as az
import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from pmde._analysis.twins import Answer, field_answers, time_answers
from pmde._fields.posterior import FieldPosterior
from pmde._inputs.arrays import to_floats
from pmde._inputs.messages import warn
from pmde._processes.draws import Draws, progress
from pmde._processes.fit import Fit
from pmde._processes.posterior import Posterior
from pmde._processes.time_posterior import TimePosterior
from pmde._solvers.chain.likelihood import likelihood

FEWEST_PATHS = 100
MIXED_DRAWS = 100  # the parameter draws behind the closed form that paths are compared with
FALSE_ALARMS = 1e-3  # the chance that right paths fail
_COLUMNS = ["draw", "quantity", "pmde", "closed form", "difference", "limit"]


def _spread(size: int, count: int) -> np.ndarray:
    """Up to `count` evenly spaced draws."""
    return np.linspace(0, size - 1, min(size, count)).round().astype(int)


def _worst(ours: np.ndarray, theirs: np.ndarray, gap: np.ndarray, scale: Any) -> list[float]:
    """Both values and the scaled gap, where that is largest."""
    with np.errstate(divide="ignore", invalid="ignore"):
        gaps = np.where(gap == 0, 0, np.abs(gap) / scale).ravel()
    i = gaps.argmax()
    return [ours.ravel()[i], theirs.ravel()[i], gaps[i]]


def _scales(answer: Answer) -> tuple[np.ndarray, np.ndarray]:
    """For each output, the sizes that gaps in the mean and in the variance are relative to."""
    # Exact readings leave no variance but rounding, which is in proportion to the prior's.
    variance = answer.variance.max(axis=0) + 1e-6 * answer.prior_variance.max(axis=0)
    level = 1e-6 * np.abs(answer.mean).max(axis=0)
    variance = np.maximum(variance, 1e-6 * level**2)
    return np.ptp(answer.mean, axis=0) + variance**0.5 + level, variance


def _compare(evidence: float, prediction: xr.Dataset, answer: Answer) -> dict[str, list[float]]:
    mean, sd = (prediction[name].values.reshape(answer.mean.shape) for name in ("mean", "sd"))
    theirs, scales = np.maximum(answer.variance, 0) ** 0.5, _scales(answer)
    gap = abs(evidence - answer.evidence) / max(1, abs(answer.evidence))
    return {
        "evidence": [evidence, answer.evidence, gap],
        "mean": _worst(mean, answer.mean, mean - answer.mean, scales[0]),
        "sd": _worst(sd, theirs, sd**2 - theirs**2, scales[1]),
    }


def _compare_sampled(fit: Fit, draw: Draws, answer: Answer) -> dict[str, list[float]]:
    """The log density and gradient that a sampler sees, which come from another filter."""
    (case,) = fit.cases(draw, show=False)
    system, (n, _, k, *_) = case.system, case.system.shape
    arguments = *system.arguments(fit.problem.layout()), case.y, case.sigma, [False]
    _, (density,), gradient, *_ = likelihood(system.shape, *arguments)
    scales = (system.slots % system.columns > n + k) & np.isin(system.owners, fit.problem.terms)
    slope, count = (gradient * system.values)[:, scales].sum(), (~np.isnan(case.y)).sum()
    size = max(count, abs(answer.evidence))
    return {
        "log density": [density, answer.evidence, abs(density - answer.evidence) / size],
        "gradient": [slope, answer.slope, abs(slope - answer.slope) / max(size, abs(answer.slope))],
    }


def _find_paths(paths: Any, idata: Any) -> Any:
    if not isinstance(paths, str):
        return paths
    groups = idata.children.values() if isinstance(idata, xr.DataTree) else [idata]
    found = [g[paths] for g in groups if paths in getattr(g, "data_vars", ())]
    if not found:
        raise ValueError(f"paths={paths!r} is in no group of idata. Pass the draws themselves.")
    return found[0]


def _read_paths(paths: Any, template: xr.DataArray) -> np.ndarray:
    """The paths as (chain, draw, values)."""
    if isinstance(paths, xr.DataArray):
        lead = [dim for dim in ("chain", "draw", "sample") if dim in paths.dims]
        paths = paths.transpose(*lead, ...)
        if set(paths.dims) == {*lead, *template.dims}:
            paths = paths.transpose(*lead, *template.dims)
        for name in set(paths.coords) & set(template.coords):
            if not np.array_equal(paths[name], template[name]):
                raise ValueError(f"paths differ from at in {name!r}. Pass the at of the paths.")
    values = to_floats("paths", paths)
    lead_axes = values.ndim - template.ndim
    if lead_axes not in (1, 2) or values.shape[lead_axes:] != template.shape:
        raise ValueError(
            f"paths has shape {values.shape}, but needs chain and draw, and then {template.shape}. "
            "Pass the at of the paths."
        )
    values = values.reshape(-1, values.shape[lead_axes - 1], template.size)
    if (count := values[..., 0].size) < FEWEST_PATHS:
        raise ValueError(
            f"paths holds {count} draws, too few for standard errors. Give {FEWEST_PATHS} or more."
        )
    return values


def _compare_paths(
    paths: np.ndarray, answers: list[Answer], share: float, tolerance: float
) -> dict[str, list[float]]:
    """`share` is that of the parameter draws which `answers` leave out."""
    means, variances = np.array([(a.mean.ravel(), a.variance.ravel()) for a in answers]).swapaxes(
        0, 1
    )
    centre, count, shape = means.mean(axis=0), paths[..., 0].size, answers[0].mean.shape
    squares = np.maximum(variances, 0) + (means - centre) ** 2
    variance, rows = squares.mean(axis=0), {}
    floors = (tolerance * np.broadcast_to(x, shape).ravel() for x in _scales(answers[0]))
    moments = [
        ("mean", paths, means, variance, 1),
        ("sd", (paths - centre) ** 2, squares, 2 * variance**2, 0.5),
    ]
    for (name, drawn, exact, least, power), floor in zip(moments, floors, strict=True):
        sample = xr.DataArray(drawn, dims=["chain", "draw", "value"])
        with np.errstate(divide="ignore", invalid="ignore"):
            effective = np.fmin(np.asarray(az.ess(sample, method="mean")), count)
        # A sample's own spread is too small just when its mean is, so a Gaussian's is the least.
        error = np.maximum(drawn.var(axis=(0, 1)), least) / effective
        error += share * exact.var(axis=0) / len(answers)
        ours, theirs = drawn.mean(axis=(0, 1)), exact.mean(axis=0)
        rows[name] = _worst(ours**power, theirs**power, ours - theirs, error**0.5 + floor)
    return rows


def validate(
    posterior: Posterior,
    idata: Any = None,
    *,
    paths: Any = None,
    at: Any = None,
    inputs: Any = None,
    unit: Any = None,
    draws: int = 3,
    tolerance: float = 1e-6,
    progressbar: bool = True,
) -> pd.DataFrame:
    """Recompute a fit's evidence, mean and sd by the dense kernel GP, and tabulate the differences.

    The closed form shares no arithmetic with the fast solvers. It takes cubic time, and is refused
    past 5,000 values for one unit, 50,000 over all units, or 5,000 nodes or points of a field.

    Parameters
    ----------
    posterior
        From `observe` or `condition`, with `sigma` or `chol`.
    idata, at, inputs, unit
        As for `Posterior.predict`.
    paths
        Sampled trajectories of the output at `at`, leading with chain and draw, or their name in
        `idata`. Their mean and sd are compared with the closed form, mixed over `idata`.
    draws
        The number of evenly spaced parameter draws to recompute.
    tolerance
        The largest relative difference that passes.

    Returns
    -------
    pandas.DataFrame
        A row for each ``"chain, draw"`` and quantity, with both values where they differ most, the
        difference, its limit and ``"ok"``. Differences are relative, but for paths they are in
        Monte Carlo standard errors. If any row fails, there is a warning too. In time, the
        ``"log density"`` and ``"gradient"`` that a sampler sees get rows only if they fail.

    Examples
    --------
    >>> from pmde import D, ODE, validate
    >>> posterior = ODE(D**2, noise=1).condition([0, 1, 3], [0.3, 0.5, -0.1], sigma=0.1)
    >>> bool(validate(posterior).ok.all())
    True
    """
    if type(posterior) not in (TimePosterior, FieldPosterior):
        raise TypeError(
            f"posterior is a {type(posterior).__name__}, but the closed form needs Gaussian "
            "errors. Pass what observe or condition returned for sigma= or chol=."
        )
    if not isinstance(draws, Integral) or draws < 1 or not tolerance > 0:
        raise ValueError("draws must be a whole number from 1 up, and tolerance positive.")
    source, paths = Draws(idata), _find_paths(paths, idata)
    query: Any = posterior._query(at, False, None, False, 0, inputs, unit, None)
    checked = _spread(source.size, draws)
    index = checked if paths is None else np.union1d(checked, _spread(source.size, MIXED_DRAWS))
    if isinstance(posterior, TimePosterior):
        solved = time_answers(posterior._fit, query, source, index)
    elif isinstance(posterior, FieldPosterior):
        solved = field_answers(posterior._fit, query.design, source, index)

    rows, answers = [], []
    for i, answer in zip(progress(list(index), "Validating", progressbar), solved, strict=True):
        answers.append(answer)
        if i not in checked:
            continue
        one, label = idata, "point"
        if source.coords:
            chain, draw = np.unravel_index(i, source.shape)
            one = source._source.isel(chain=[chain], draw=[draw])
            label = f"{one.chain.item()}, {one.draw.item()}"
        prediction = query.moments(Draws(one), False)
        evidence = np.asarray(posterior.log_marginal_likelihood(one, progressbar=False)).item()
        found = _compare(evidence, prediction, answer)
        if isinstance(posterior, TimePosterior):
            sampled = _compare_sampled(posterior._fit, Draws(one), answer)
            found |= {name: row for name, row in sampled.items() if not row[2] <= tolerance}
        if tolerance < max(row[2] for row in found.values()) < answer.rounding:
            raise ValueError(
                f"The closed form cannot judge this fit: its own rounding error is about "
                f"{answer.rounding:.0e}. Validate a shorter stretch of data, or raise tolerance."
            )
        rows += [[label, name, *row, tolerance] for name, row in found.items()]
        if paths is not None and len(answers) == 1:
            paths = _read_paths(paths, prediction["mean"])
    if paths is not None:
        limit = -special.ndtri(FALSE_ALARMS / (4 * paths.shape[-1]))
        found = _compare_paths(paths, answers, 1 - len(index) / source.size, tolerance)
        rows += [["paths", f"{name} (mcse)", *row, limit] for name, row in found.items()]

    table = pd.DataFrame(rows, columns=_COLUMNS).set_index(_COLUMNS[:2])
    table["ok"] = table["difference"] <= table["limit"]
    if not table["ok"].all():
        failed = table[~table["ok"]].to_string()
        warn(f"The fit differs from the closed form:\n{failed}")
    return table

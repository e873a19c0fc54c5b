"""The closed-form twin of a `Posterior`."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pmde._analysis.closed_form import Prior, field_prior, flat_rounding, time_prior
from pmde._analysis.regression import Regression
from pmde._fields.design import Design
from pmde._fields.fit import FieldFit
from pmde._processes.draws import Draws
from pmde._processes.fit import Case, Fit
from pmde._processes.query import Query

MOST_TOGETHER = 5000  # values in one dense matrix
MOST_IN_ALL = 50_000  # over all units
MOST_DOUBT = 0.01  # the share of a flat direction that may be rounding error


class Answer(NamedTuple):
    """What the closed form says for one parameter draw."""

    evidence: float
    mean: np.ndarray
    variance: np.ndarray
    prior_variance: np.ndarray
    rounding: float
    slope: float = np.nan  # of the evidence, in the log of the process's amplitude


def _check_size(together: int, in_all: int) -> None:
    if together > MOST_TOGETHER or in_all > MOST_IN_ALL:
        raise ValueError(
            f"The closed form is dense, and the readings and the points of at come to {together} "
            f"values in one matrix and {in_all} in all; the limits are {MOST_TOGETHER} and "
            f"{MOST_IN_ALL}. Validate the same model on part of the data, or at fewer points."
        )


def _condition(
    prior: Prior,
    seen: np.ndarray,
    y: np.ndarray,
    errors: np.ndarray,
    blur: np.ndarray | None = None,
) -> Answer:
    """In time, `blur` is the rounding error of the flat directions, and the slope is found too."""
    mean, K, H = prior
    regression, residual = Regression(K[np.ix_(seen, seen)] + errors, H[seen]), y - mean[seen]
    (alpha, beta), before = regression.weights(residual), K.diagonal().copy()
    doubt = regression.doubt(blur[seen]) if blur is not None and blur.size else 0.0
    if doubt > MOST_DOUBT:
        raise ValueError(
            f"The readings do not pin the {H.shape[1]} flat directions: they see one only through "
            "rounding. Add readings at other times, drop that state, or pass a Start."
        )
    return Answer(
        regression.log_density(residual),
        mean + alpha @ K[seen] + H @ beta,
        regression.variances(before, K[seen], H),
        before,
        max(regression.rounding, 10 * doubt),
        np.nan if blur is None else regression.slope(residual, errors),
    )


def _solve_units(fit: Fit, case: Case) -> Answer:
    """The answer at all the rows of `fit`, as (rows, outputs)."""
    problem, system = replace(fit.problem, system=case.system), case.system
    moments, evidence, rounding, slope = np.empty((3, *case.y.shape)), 0.0, 0.0, 0.0
    for unit in np.unique(problem.rows.codes):
        rows = np.flatnonzero(problem.rows.codes == unit)
        y, sigma = case.y[rows].ravel(), np.broadcast_to(case.sigma, case.y.shape)[rows].ravel()
        seen = np.flatnonzero(~np.isnan(y))
        errors = np.diag(sigma[seen] ** 2)
        if len(problem.terms) < system.shape.blocks:  # the last block holds chol
            chol = system.equation(len(problem.terms), unit % len(system.values)).G
            row, output = np.divmod(seen, system.shape.p)
            errors += (chol @ chol.T)[np.ix_(output, output)] * (row[:, None] == row)
        prior, blur = time_prior(problem, unit, rows), flat_rounding(problem, unit, rows)
        answer = _condition(prior, seen, y[seen], errors, blur)
        moments[:, rows] = np.reshape(answer[1:4], (3, len(rows), -1))
        evidence, rounding = evidence + answer.evidence, max(rounding, answer.rounding)
        slope += answer.slope
    return Answer(evidence, moments[0], moments[1], moments[2], rounding, slope)


def time_answers(fit: Fit, query: Query, draws: Draws, index: Any) -> Iterator[Answer]:
    """Yield the answer at the rows of `query`, for each draw in `index`."""
    for problem in (fit.problem, query.fit.problem):
        counts = np.bincount(problem.rows.codes) * problem.system.shape.p
        _check_size(int(counts.max()), int(counts.sum()))
    cases = (one.cases(draws, index=index, show=False) for one in (fit, query.fit))
    for case, extended in zip(*cases, strict=True):
        whole = _solve_units(fit, case)
        asked = whole if query.fit is fit else _solve_units(query.fit, extended)
        mean, variance, before = (x[query.index] for x in asked[1:4])
        rounding = max(whole.rounding, asked.rounding)
        yield Answer(whole.evidence, mean, variance, before, rounding, whole.slope)


def field_answers(fit: FieldFit, design: Design, draws: Draws, index: Any) -> Iterator[Answer]:
    """Yield the answer at the rows of `design`, for each draw in `index`."""
    count = len(fit.design)
    _check_size(max(count, len(design)), count + len(design))
    for (bind, residual, sigma), *_ in fit.cases(draws, index=index, show=False):
        prior = field_prior(fit.terms, bind, [fit.design, design])
        y = residual + fit.design.level(fit.terms, bind)[fit.seen]
        answer = _condition(prior, fit.seen, y, np.diag(sigma**2))
        mean, variance, before = (x[count:, None] for x in answer[1:4])
        yield Answer(answer.evidence, mean, variance, before, answer.rounding)

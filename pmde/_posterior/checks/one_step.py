"""Each observation given the earlier ones, with Gaussian errors."""

from collections.abc import Iterator, Sequence

import numpy as np

from pmde._inputs.draws import Draws
from pmde._inputs.types import Tensor
from pmde._model.arguments import Request
from pmde._observations.non_gaussian import NonGaussian
from pmde._observations.observations import Case, Observations
from pmde._posterior.in_time import rows_in_time


def _check(observations: Observations) -> None:
    """Refuse a fit that has no filter."""
    if rows_in_time(observations.model) is None:
        raise ValueError(
            "One-step predictions need the observations in one order of time, which this fit "
            "lacks. It is not a process in time, nor a sum of regressions and of effects in time "
            "that share one column and one by. Check it with loo_pit."
        )
    if isinstance(observations, NonGaussian):
        raise ValueError(
            "One-step predictions need Gaussian errors, but this fit has a likelihood. Check it "
            "with loo_pit, or score its forecasts with backtest."
        )


class OneStep:
    """Its `rows` label the results."""

    def __init__(self, observations: Observations) -> None:
        _check(observations)
        self._observations = observations
        self.rows = observations.model.own_rows(Request(one_step=True))
        self._extras = observations.frozen(self.rows.parameters)

    def _question(self, case: Case, normals: Tensor, *own: Tensor) -> tuple[Tensor, Tensor]:
        return case.factor.one_step(self.rows.at(own))

    def each(
        self, draws: Draws, show: bool, index: Sequence[int] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """At each draw, the standardised residuals and their precisions, or else NaN."""
        answers = self._observations.answers(self._question, draws, show, self._extras, index)
        for residual, precision in answers:
            precision = np.where(precision > 0, precision, np.nan)
            yield residual * np.sqrt(precision), precision

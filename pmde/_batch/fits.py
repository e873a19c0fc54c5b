"""The results of many fits."""

import warnings
from collections.abc import Hashable, Iterator, Mapping

import pandas as pd
import xarray as xr


class Fits(Mapping[Hashable, xr.DataTree]):
    """Maps each label to its finished fit. The others are in `failures`."""

    def __init__(self, results: Mapping[Hashable, xr.DataTree]) -> None:
        self._results = dict(results)
        self._finished = {k: fit for k, fit in results.items() if "error" not in fit.attrs}

    def __getitem__(self, label: Hashable) -> xr.DataTree:
        if label in self._results and label not in self._finished:
            raise KeyError(f"The fit of {label!r} failed. {self._results[label].attrs['error']}")
        return self._finished[label]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self._finished)

    def __len__(self) -> int:
        return len(self._finished)

    @property
    def failures(self) -> dict[Hashable, xr.DataTree]:
        """Each failed fit's data, with the attributes ``error`` and ``traceback``."""
        return {k: fit for k, fit in self._results.items() if k not in self._finished}

    @property
    def diagnostics(self) -> pd.DataFrame:
        """A row for every fit: its worst R-hat and ESS and its divergences, or its error."""
        rows = [fit.attrs for fit in self._results.values()]
        columns = ["r_hat", "ess", "divergences", "error"]
        return pd.DataFrame(rows, pd.Index(list(self._results)), columns)

    def __repr__(self) -> str:
        table = self.diagnostics
        return (
            f"{len(self)} of {len(table)} fits finished; {(table.r_hat > 1.01).sum()} have R-hat "
            f"above 1.01, and {(table.divergences > 0).sum()} have divergences."
        )


def warn_of_failures(fits: Fits, attribute: str) -> None:
    """Warn the caller's caller, who finds the failures at `attribute` of the result."""
    if failures := fits.failures:
        label, first = next(iter(failures.items()))
        warnings.warn(
            f"{len(failures)} of {len(fits) + len(failures)} fits failed; the result's "
            f"{attribute} has them. The first is {label!r}: {first.attrs['error']}",
            stacklevel=3,
        )

"""A sum's kernel as a covariance function for `pm.gp`."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pymc.pytensorf import rvs_in_graph
from pytensor.graph import Constant, Variable
from pytensor.raise_op import CheckAndRaise

from pmde._inputs.arrays import is_symbolic, to_array, to_floats
from pmde._inputs.types import Matrix, Tensor
from pmde._ops.arrays import static_shape


class Covariance(pm.gp.cov.Covariance):
    """Subclasses answer in arrays if the coefficients and the points are numbers."""

    def _matrix(self, X: Matrix, Xs: Matrix | None) -> Tensor:
        raise NotImplementedError

    def _variances(self, X: Matrix) -> Tensor:
        raise NotImplementedError

    def _is_stationary(self) -> bool:
        raise NotImplementedError

    def _density(self, omega: Tensor) -> Tensor:
        raise NotImplementedError

    def full(self, X: Matrix, Xs: Matrix | None = None) -> Variable:
        """The covariance at X and Xs."""
        return pt.as_tensor(self._matrix(X, Xs))

    def diag(self, X: Matrix) -> Variable:
        """The variances at X."""
        return pt.as_tensor(self._variances(X))

    def power_spectral_density(self, omega: Matrix) -> Variable:
        """S(ω) for ω in radians, with a column for each axis. ∫S/(2π)ᵈ is the variance."""
        omega = self._columns("omega", omega)
        return pt.as_tensor(
            self._density(omega if is_symbolic(omega) else to_floats("omega", omega))
        )

    def _columns(self, name: str, X: Matrix) -> Tensor | pd.DataFrame:
        """X with `input_dim` columns."""
        table: Variable = X.data if isinstance(X, Constant) else X
        if not isinstance(X, pd.Series | pd.Index | pd.DataFrame) and not is_symbolic(table):
            table = np.atleast_1d(to_array(name, table))
        if table.ndim == self.input_dim == 1:
            return pd.DataFrame(X) if isinstance(X, pd.Series | pd.Index) else table[:, None]
        shape = static_shape(table)
        if table.ndim != 2 or shape[1] not in (None, self.input_dim):
            raise ValueError(
                f"{name} has shape {shape}, but this kernel takes {self.input_dim} columns: time "
                "and, with several outputs, the output's number; a grid's axes; or a graph's node. "
                "To pick columns, wrap it in pm.gp.cov.WarpedInput with active_dims."
            )
        return pt.specify_shape(table, (None, self.input_dim)) if is_symbolic(table) else table


def provided(result: Tensor, possible: Tensor, message: str) -> Tensor:
    """`result`, or else an error; a sampler, which must go on, gets NaN."""
    if not is_symbolic(possible):
        if not possible:
            raise ValueError(message)
        return result
    if rvs_in_graph(possible):
        return result * pt.where(possible, np.float64(1), np.nan)
    return CheckAndRaise(ValueError, message)(pt.as_tensor(result), possible)

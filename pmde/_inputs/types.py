"""Names for what users hand over, and for what it becomes."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from datetime import timedelta

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from pytensor.graph import Variable
from scipy import sparse

from pmde._ops.arrays import Tensor as Tensor

#: Numbers, labels or dates in any container: a list, NumPy, pandas, xarray or a PyMC variable.
type Data = ArrayLike | Sequence[object] | Mapping[Hashable, object] | pd.DataFrame | Variable
#: A matrix of plain numbers.
type Matrix = Data | sparse.sparray
#: The draws of a posterior, or a point.
type Idata = xr.DataTree | xr.Dataset | xr.DataArray | Mapping[str, Data] | None
#: The model's dimensions for a new variable.
type Dims = str | Sequence[str] | None
#: The coordinates of some of a result's axes, by name.
type Coordinates = Mapping[str, np.ndarray | pd.Index]
#: A function from the output to a pointwise distribution.
type Likelihood = Callable[[Variable], Variable]
#: One for all outputs, or one for each.
type Likelihoods = Likelihood | Sequence[Likelihood]
type Seed = int | np.random.Generator | None
type Duration = str | timedelta | np.timedelta64 | pd.DateOffset

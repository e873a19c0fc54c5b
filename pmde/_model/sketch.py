"""Arbitrary numbers in place of variables."""

import numpy as np

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.values import Value
from pmde._inputs.varying import Varying, VaryingValue


class Sketch:
    """Binds coefficients before there are data, to learn a process's structure.

    A variable, or numbers that differ by unit or by row, stands in as arbitrary numbers: what
    is zero or singular in the sketch is so whatever their values.
    """

    def __init__(self) -> None:
        self.per_unit: list[Value] = []
        self.varying: list[Varying] = []
        self._stand_ins: dict[tuple[int, tuple[int, ...]], np.ndarray] = {}
        self._rng = np.random.default_rng(0)

    @property
    def varies(self) -> bool:
        """Whether it has met a `Varying`."""
        return bool(self.varying)

    def __call__(self, value: Value, per_unit: bool) -> np.ndarray:
        if isinstance(value, VaryingValue):
            self.varying.append(value.varying)
            for part in value.varying._values():
                self(part, part.ndim == 1)
            key = id(value.varying), (1,)
            return self._stand_ins.setdefault(key, self._rng.uniform(0.5, 1.5, 1))
        if per_unit and value not in self.per_unit:
            self.per_unit.append(value)
        shape = (1, *value.shape[per_unit:])
        arbitrary = self._stand_ins.setdefault(
            (id(value.data), shape), self._rng.uniform(0.5, 1.5, shape)
        )
        if is_symbolic(value.data):
            return arbitrary
        if not per_unit:
            return value.data[None]
        return np.where((value.data == value.data[0]).all(axis=0), value.data[0], arbitrary)

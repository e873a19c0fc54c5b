"""A polynomial in `D` as a block of states."""

import pandas as pd

from pmde._equations.operators import Expression, as_operator, polynomial
from pmde._inputs.arrays import is_symbolic
from pmde._inputs.matrices import Bind, Entries, Roles, Table, entry, read_table, read_vector
from pmde._inputs.types import Data, Tensor
from pmde._inputs.values import Value, check_deviation
from pmde._model.sketch import Sketch
from pmde._model.time.blocks import Block
from pmde._solvers.kalman.system import STATIONARY


def _coefficients(name: str, operator: Expression, bind: Bind) -> dict[int, Tensor]:
    def scalar(value: Value) -> Tensor:
        if value.ndim > 1:
            raise ValueError(
                f"{name} has a coefficient of shape {value.shape}. Give a scalar, or one value for "
                "each unit; for a matrix equation use SDE."
            )
        return bind(value, value.ndim == 1)

    return polynomial(operator, scalar)


def _powers(name: str, operator: Expression) -> list[int]:
    """The powers of D whose coefficients are not plainly zero, in order."""
    return sorted(j for j, c in _coefficients(name, operator, Sketch()).items() if c.any())


class Companion:
    """Gives the block of an `ODE`, whose states are f, f′ and so on."""

    state = "state"

    def __init__(
        self,
        operator: Expression,
        noise: Data | Table,
        output: Expression | Data,
        forcing: Data | Table | None,
    ) -> None:
        operator, output = as_operator(operator, "operator"), as_operator(output, "output")
        powers, reads = _powers("operator", operator), _powers("output", output)
        n = max(powers, default=0)
        if n == 0:
            raise ValueError("operator has no derivative. Write it with pmde.D, such as D + 1.")
        if not reads or reads[-1] >= n:
            raise ValueError(
                f"output must be non-zero and of lower order than the operator's {n}, or it would "
                f"hold white noise; it is {output!r}. Lower its order, or raise the operator's."
            )
        noise = read_vector("noise", noise, 1, "source")
        check_deviation(noise.parts[0].value)
        k, self.tables = 0, {}
        if forcing is not None:
            single = isinstance(forcing, pd.Series)
            forcing = read_table("forcing", forcing, Roles(("input",)), single=single)
            k, self.tables = max(forcing.shape, default=1), {"forcing": forcing}
        self.operator, self.output, self.noise, self.forcing = operator, output, noise, forcing
        self.powers, self.reads, self.k = powers, reads, k

    def with_tables(self, tables: dict[str, Table]) -> "Companion":
        return Companion(self.operator, self.noise, self.output, tables.get("forcing"))

    def __call__(self, bind: Bind) -> Block:
        n, k = self.powers[-1], self.k
        a = _coefficients("operator", self.operator, bind)
        c = _coefficients("output", self.output, bind)
        if not is_symbolic(a[n]) and not a[n].all():
            raise ValueError(
                f"operator loses its term in D**{n} for some units. All must have the same order."
            )

        def last_row(table: Table) -> list[Entries]:
            parts = table.matrix(max(table.shape, default=1), bind)
            return [e._replace(rows=e.rows + n - 1, data=e.data / a[n][:, None]) for e in parts]

        shift = [entry(j, j + 1, 1.0) for j in range(n - 1)]
        parts = {
            "F": shift + [entry(n - 1, j, -a[j] / a[n]) for j in self.powers[:-1]],
            "G": last_row(self.noise),
            "B": [] if self.forcing is None else last_row(self.forcing),
            "C": [entry(0, j, c[j]) for j in self.reads],
        }
        return Block(n, 1, k, STATIONARY, self.powers[0], parts)

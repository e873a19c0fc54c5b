"""A, B, C and D as a block of states."""

from collections.abc import Callable

import numpy as np

from pmde._equations.operators import Expression
from pmde._inputs.matrices import Bind, Factor, Roles, Table, identity, read_table
from pmde._inputs.types import Data
from pmde._model.time.blocks import Block
from pmde._solvers.kalman.system import STATIONARY


def _is_square(shape: tuple[int, ...]) -> bool:
    return shape in [(), (1,), shape[:1] * 2]


class Matrices:
    """Gives the block of an `SDE` or a `StateSpace`."""

    def __init__(
        self,
        A: Data | Table,
        noise: Data | Table,
        B: Data | Table | None = None,
        C: Data | Table | None = None,
        D: Data | Table | None = None,
    ) -> None:
        self.state = state = "output" if C is None else "state"
        single = not isinstance(A, list | tuple)
        A = read_table("A", A, Roles((state, state)), single=single, fits=_is_square)
        if not _is_square(A.shape):
            raise A.refuse("square")
        n = p = max(A.shape, default=1)
        self.tables, k = {"A": A, "noise": Factor.read("noise", noise, n, state).table}, 0

        def has_states(axis: int) -> Callable[[tuple[int, ...]], bool]:
            return lambda shape: (shape or (1,))[axis] == n

        if B is not None:
            B = read_table("B", B, Roles((state, "input")), single=n == 1, fits=has_states(0))
            self.tables["B"], k = B, B.shape[1] if len(B.shape) == 2 else 1
            if not has_states(0)(B.shape):
                raise B.refuse(f"a vector of {n} for one input, or a matrix with {n} rows")
        if C is not None:
            C = read_table("C", C, Roles(("output", state), 1), single=n == 1, fits=has_states(-1))
            self.tables["C"], p = C, C.shape[0] if len(C.shape) == 2 else 1
            if not has_states(-1)(C.shape):
                raise C.refuse(f"a vector of {n} for one output, or a matrix with {n} columns")
        if isinstance(D, Expression):
            raise TypeError("D here is the matrix in the output Cx + Du, not pmde.D. Pass numbers.")
        if not (D is None or (isinstance(D, int | float) and D == 0)):
            D = read_table("D", D, Roles(("output", "input"), int(p == 1)), single=p == k == 1)
            size = int(np.prod(D.shape))
            self.tables["D"], k = D, k or max(1, size // p)
            if D.shape != (p, k) and (len(D.shape) == 2 or size != p * k or min(p, k) > 1):
                raise D.refuse(f"a matrix of {p} outputs by {k} inputs")
        self.n, self.p, self.k = n, p, k

    def with_tables(self, tables: dict[str, Table]) -> "Matrices":
        return Matrices(**tables)

    def __call__(self, bind: Bind) -> Block:
        n, k, tables = self.n, self.k, self.tables
        parts = {
            "F": tables["A"].matrix(n, bind),
            "G": Factor(tables["noise"], n).entries(bind),
            "B": tables["B"].matrix(k, bind) if "B" in tables else [],
            "C": tables["C"].matrix(n, bind) if "C" in tables else identity(n),
            "D": tables["D"].matrix(k, bind) if "D" in tables else [],
        }
        return Block(n, self.p, k, STATIONARY, 0, parts)

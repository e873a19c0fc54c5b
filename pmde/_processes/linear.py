"""The three ways to write an equation in time."""

from collections.abc import Callable

import numpy as np

from pmde._equations.operators import Expression
from pmde._inputs.calendars import read_time_unit
from pmde._inputs.matrices import Bind, Factor, Roles, Table, identity, read_table
from pmde._inputs.types import Data, Duration
from pmde._processes.blocks import Block
from pmde._processes.companion import Companion
from pmde._processes.process import Process
from pmde._processes.terms import Form, Start, Term
from pmde._solvers.chain.system import IMPULSE, LINEAR, STATIONARY, STEP, ZERO


def _read_hold(hold: str) -> int:
    holds = {"zero": ZERO, "linear": LINEAR, "impulse": IMPULSE}
    if not isinstance(hold, str) or hold not in holds:
        raise ValueError(f"hold must be one of {list(holds)}, not {hold!r}.")
    return holds[hold]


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


class _Equation(Process):
    def __init__(
        self,
        form: Form,
        start: str | Start | None,
        mean: Data,
        hold: int,
        time_unit: Duration | None,
        name: str | None,
    ) -> None:
        super().__init__((Term(form, start, mean, hold, name),), read_time_unit(time_unit))


class ODE(_Equation):
    """The equation L(D) f = forcing·u + noise·w, driven by unit white noise w.

    The states are f, f′, … up to one order below L's. Every coefficient may be a number, a PyMC
    variable, or one value for each unit.

    Parameters
    ----------
    operator
        A polynomial in `D`.
    noise
        A standard deviation; it may be 0.
    output
        An operator of lower order, applied to f. With one, this is a CARMA process.
    forcing
        One coefficient for each input. For one input with a value per unit, write ``[gains]``.
    start
        ``"stationary"``, ``"diffuse"`` or a `Start`. The default is stationary, except that a
        factor Dᵏ of the operator makes the first k states diffuse.
    mean
        Added to the output.
    hold
        How inputs run from a row to the next: ``"zero"`` holds them, ``"linear"`` interpolates,
        and with ``"impulse"`` the state jumps at each row's time, before it is read.
    time_unit
        What one unit of time is, if times are dates or timedeltas: a duration such as ``"1D"``, or
        a calendar frequency such as ``"MS"`` or ``"B"``, whose periods are counted.
    name
        Picks this term out of a sum.

    Examples
    --------
    >>> from pmde import D, ODE
    >>> pendulum = ODE(D**2 + D + 25, noise=1)
    >>> pendulum.kernel([0.0]).round(3)
    array([[0.02]])
    """

    def __init__(
        self,
        operator: Expression,
        noise: Data,
        *,
        output: Expression | Data = 1,
        forcing: Data | None = None,
        start: str | Start | None = None,
        mean: Data = 0,
        hold: str = "zero",
        time_unit: Duration | None = None,
        name: str | None = None,
    ) -> None:
        dynamics = Companion(operator, noise, output, forcing)
        super().__init__(dynamics, start, mean, _read_hold(hold), time_unit, name)


class SDE(_Equation):
    """The equation dx = (Ax + Bu) dt + noise dW with output Cx + Du, exact at any times.

    A list lays out state axes, and each entry is a number, a scalar variable or one value for each
    unit. An array has its matrix axes last, and may lead with a unit axis.

    Parameters
    ----------
    A
        n × n.
    noise
        A scalar, a diagonal, an n × k factor G with covariance GGᵀ, or one factor for each unit.
    B
        n × inputs, or a vector for one input.
    C
        outputs × n, or a vector for one output. The default reads every state.
    D
        outputs × inputs.
    start, mean, hold, time_unit, name
        As for `ODE`. The default start is stationary: with inputs, at rest under the first.

    Examples
    --------
    >>> from pmde import SDE
    >>> tanks = SDE([[-1, 0], [1, -2]], noise=[1, 0], C=[0, 1])
    >>> tanks.kernel([0.0]).round(4)
    array([[0.0833]])
    """

    def __init__(
        self,
        A: Data,
        noise: Data,
        *,
        B: Data | None = None,
        C: Data | None = None,
        D: Data | None = None,
        start: str | Start | None = None,
        mean: Data = 0,
        hold: str = "zero",
        time_unit: Duration | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            Matrices(A, noise, B, C, D), start, mean, _read_hold(hold), time_unit, name
        )


class StateSpace(_Equation):
    """The difference equation xᵢ = Axᵢ₋₁ + Buᵢ + noise·εᵢ with output Cxᵢ + Duᵢ.

    X counts steps, so a gap is that many steps. With B, every step needs a row for its inputs. The
    arguments are those of `SDE`.

    Examples
    --------
    >>> from pmde import StateSpace
    >>> K = StateSpace(0.5, noise=1).kernel([2, 5])
    >>> float(K[0, 1] / K[0, 0])
    0.125
    """

    def __init__(
        self,
        A: Data,
        noise: Data,
        *,
        B: Data | None = None,
        C: Data | None = None,
        D: Data | None = None,
        start: str | Start | None = None,
        mean: Data = 0,
        time_unit: Duration | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(Matrices(A, noise, B, C, D), start, mean, STEP, time_unit, name)

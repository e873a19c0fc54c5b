"""The three ways to write an equation in time."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pmde._equations.operators import Expression
from pmde._inputs.clock import read_time_unit
from pmde._inputs.matrices import Bind, Factor, identity, read_table
from pmde._processes.blocks import Block
from pmde._processes.companion import Companion
from pmde._processes.process import Process
from pmde._processes.terms import Start, Term
from pmde._solvers.chain.system import IMPULSE, LINEAR, STATIONARY, STEP, ZERO


def _read_hold(hold: Any) -> int:
    holds = {"zero": ZERO, "linear": LINEAR, "impulse": IMPULSE}
    if not isinstance(hold, str) or hold not in holds:
        raise ValueError(f"hold must be one of {list(holds)}, not {hold!r}.")
    return holds[hold]


def _matrices(A: Any, noise: Any, B: Any, C: Any, D: Any) -> Callable[[Bind], Block]:
    A = read_table("A", A, 2, single=not isinstance(A, list | tuple))
    n = max(A.shape, default=1)
    if A.shape not in [(), (1,), (n, n)]:
        raise A.refuse("square")
    noise, p, k = Factor.read("noise", noise, n), n, 0
    if B is not None:
        B = read_table("B", B, 2, single=n == 1)
        k = B.shape[1] if len(B.shape) == 2 else 1
        if (B.shape or (1,))[0] != n:
            raise B.refuse(f"a vector of {n} for one input, or a matrix with {n} rows")
    if C is not None:
        C = read_table("C", C, 2, single=n == 1)
        p = C.shape[0] if len(C.shape) == 2 else 1
        if (C.shape or (1,))[-1] != n:
            raise C.refuse(f"a vector of {n} for one output, or a matrix with {n} columns")
    if isinstance(D, Expression):
        raise TypeError("D here is the matrix in the output Cx + Du, not pmde.D. Pass numbers.")
    if isinstance(D, int | float) and D == 0:
        D = None
    if D is not None:
        D = read_table("D", D, 2, single=p == k == 1)
        size = int(np.prod(D.shape))
        k = k or max(1, size // p)
        if D.shape != (p, k) and (len(D.shape) == 2 or size != p * k or min(p, k) > 1):
            raise D.refuse(f"a matrix of {p} outputs by {k} inputs")

    def dynamics(bind: Bind) -> Block:
        parts = {
            "F": A.matrix(n, bind),
            "G": noise.entries(bind),
            "B": [] if B is None else B.matrix(k, bind),
            "C": identity(n) if C is None else C.matrix(n, bind),
            "D": [] if D is None else D.matrix(k, bind),
        }
        return Block(n, p, k, STATIONARY, 0, parts)

    return dynamics


class _Equation(Process):
    def __init__(
        self, dynamics: Any, start: Any, mean: Any, hold: int, time_unit: Any, name: str | None
    ) -> None:
        term = Term(dynamics, start, mean, hold, name, dated=time_unit is not None)
        super().__init__((term,), read_time_unit(time_unit))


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
        The duration of one unit of time, such as ``"1D"``, if times are dates or timedeltas.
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
        operator: Any,
        noise: Any,
        *,
        output: Any = 1,
        forcing: Any = None,
        start: str | Start | None = None,
        mean: Any = 0,
        hold: str = "zero",
        time_unit: Any = None,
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
        A: Any,
        noise: Any,
        *,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        start: str | Start | None = None,
        mean: Any = 0,
        hold: str = "zero",
        time_unit: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(
            _matrices(A, noise, B, C, D), start, mean, _read_hold(hold), time_unit, name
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
        A: Any,
        noise: Any,
        *,
        B: Any = None,
        C: Any = None,
        D: Any = None,
        start: str | Start | None = None,
        mean: Any = 0,
        time_unit: Any = None,
        name: str | None = None,
    ) -> None:
        super().__init__(_matrices(A, noise, B, C, D), start, mean, STEP, time_unit, name)

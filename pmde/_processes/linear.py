"""The three ways to write an equation in time."""

from pmde._equations.operators import Expression
from pmde._inputs.calendars import read_time_unit
from pmde._inputs.types import Data, Duration
from pmde._model.time.companion import Companion
from pmde._model.time.equation import Notation, Start, StateEquation
from pmde._model.time.matrices import Matrices
from pmde._processes.process import Process
from pmde._solvers.kalman.system import IMPULSE, LINEAR, STEP, ZERO


def _read_hold(hold: str) -> int:
    holds = {"zero": ZERO, "linear": LINEAR, "impulse": IMPULSE}
    if not isinstance(hold, str) or hold not in holds:
        raise ValueError(f"hold must be one of {list(holds)}, not {hold!r}.")
    return holds[hold]


class _Equation(Process[StateEquation]):
    def __init__(
        self,
        notation: Notation,
        start: str | Start | None,
        mean: Data,
        hold: int,
        time_unit: Duration | None,
        name: str | None,
    ) -> None:
        super().__init__(
            (StateEquation(notation, start, mean, hold, read_time_unit(time_unit), name),)
        )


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

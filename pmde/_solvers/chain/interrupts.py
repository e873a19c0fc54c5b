"""Letting Ctrl-C stop a general build, whose calls can take minutes.

A long loop asks `is_interrupted` at each turn, and leaves if so. What a signal's handler has raised
stays pending until the kernel ends and calls `raise_pending`, so that its arrays are freed first.
"""

from typing import Any

from numba import types
from numba.extending import intrinsic

from pmde._solvers.chain.system import Shape
from pmde._solvers.jit import apart, inline, only_if

WORK = 2**23  # between two looks for signals, in turns times the cube of the states
MOST_TURNS = 256  # of a loop that is not over rows

_own_state = types.ExternalFunction("PyGILState_GetThisThreadState", types.intp())
_take_lock = types.ExternalFunction("PyGILState_Ensure", types.intc())
_release_lock = types.ExternalFunction("PyGILState_Release", types.void(types.intc))
_pending = types.ExternalFunction("PyErr_Occurred", types.intp())
_run_handlers = types.ExternalFunction("PyErr_CheckSignals", types.intc())


@only_if(fixed=False, otherwise=False)
@apart
def is_interrupted(shape: Shape, turn: int) -> bool:
    """Whether a signal's handler has raised. It looks only every so many turns."""
    if (turn + 1) % _stride(shape) or not _own_state():  # a sampler's own threads get no signals
        return False
    lock = _take_lock()
    raised = _pending() != 0 or _run_handlers() != 0
    _release_lock(lock)
    return raised


@inline
def _stride(shape: Shape) -> int:
    return 1 + WORK // ((shape.n + 4) ** 2 * (shape.n + 4 + shape.p))


@inline
def was_interrupted(shape: Shape, rows: int) -> bool:
    """Whether any loop of a call on this many rows has left early."""
    stride = _stride(shape)
    return stride <= max(rows, MOST_TURNS) and is_interrupted(shape, stride - 1)


@intrinsic
def raise_pending(_: Any) -> Any:
    """Leave with the pending exception. An unreachable `raise` after it frees the arrays first."""

    def generate(context: Any, builder: Any, *_: Any) -> Any:
        context.call_conv.return_exc(builder)
        builder.position_at_end(builder.append_basic_block())
        return context.get_dummy_value()

    return types.void(), generate

"""What the solver in time reports, in words for users."""

from pmde._solvers.chain.system import CANCELLED, CONTRADICTION, UNPINNED, UNSTABLE


def explain(status: int, whose: str, flat: int, reading: str) -> str:
    """The cause and remedy of a failure, for the unit `whose` with `flat` diffuse states."""
    return {
        UNSTABLE: f"The equation is not stable{whose}, so it has no stationary start. Keep its "
        "coefficients stable, or pass start='diffuse' or a Start.",
        UNPINNED: f"y does not pin down the {flat} diffuse states{whose}: there "
        "are too few readings, or the outputs do not see them all. Add readings, or pass a "
        "Start.",
        CONTRADICTION: f"y is impossible{whose}: {reading}, with sigma 0 and no process noise "
        "to explain it. Give sigma or noise a positive value.",
        CANCELLED: f"The equation's order is too high for floating point{whose}: its steps are "
        "small differences of huge terms. Lower the order, or write it as an SDE that chains "
        "factors of first and second order.",
    }.get(
        int(status),
        f"The state or its variance leaves the range of floating point{whose}. Check the "
        "coefficients and their unit of time: an unstable equation overflows over a long gap.",
    )

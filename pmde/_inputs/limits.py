"""The sizes past which input is refused, before any work. docs/limits.md lists them."""

MOST_ENTRIES = 10**8  # in one argument
MOST_RESULTS = 10**9  # in one result
MOST_KERNEL_ENTRIES = 20_000**2
MOST_NODES = 2**25
MOST_ORDER = 100
MOST_STEPS = 2**53  # in discrete time


def check_size(name: str, count: float, of: str, limit: int, remedy: str) -> None:
    """Refuse more than `limit` of something."""
    if count > limit:
        raise ValueError(f"{name} comes to {count:,.0f} {of}, and the limit is {limit:,}. {remedy}")


def check_kernel_size(rows: int, columns: int) -> None:
    """Refuse a dense covariance that is too large."""
    remedy = "Use fewer points, or condition and observe, which need no such matrix."
    check_size("The kernel of X", rows * columns, "entries", MOST_KERNEL_ENTRIES, remedy)

"""How a state-space system and its rows are handed to the kernels.

One unit's coefficients form one matrix, `theta`, with n + p rows::

    columns    n    k    1       g        g
    n rows   [ F    B    m0      G        S0 ]    drift, inputs, start mean, noise, start scale
    p rows   [ C    D    mean    .        .  ]    the outputs

Kernels receive only its non-zero entries: ``values[unit, j]`` is added at flat position
``slots[j]``, and one row of `values` serves all units. The states fall into independent blocks,
one for each term of a sum, so F is block diagonal and the blocks share the columns of G and S0.
"""

from typing import NamedTuple

import numpy as np

from pmde._jit import inline, inner
from pmde._jit.small import clear, view

# How inputs act. STEP is discrete time.
ZERO, LINEAR, IMPULSE, STEP = range(4)

# The columns of the table of blocks. A block's first FLAT states are diffuse.
FIRST, SIZE, FLAT, KIND = range(4)
# The kinds of block. WHITE states are drawn afresh at every row: correlated measurement errors.
GIVEN, STATIONARY, WHITE = range(3)

# What a kernel reports.
OK, UNSTABLE, OVERFLOW, UNPINNED, CONTRADICTION, IMPRECISE, CANCELLED, INTERRUPTED = range(8)

LONGEST_STEP = 2.0**53  # in discrete time; floating point cannot count further
MOST_STATES = 1000
MOST_STORED = 10**9  # rows × states² that are held at once
_TOO_MUCH = (
    f"X has too many rows for this many states: rows × states² may come to {MOST_STORED:,}. Use "
    "fewer rows at a time, or fewer states, such as a season's first few harmonics."
)

#: The array arguments that every chain kernel starts with: values, slots, blocks and a `Layout`.
ARGUMENTS = "f2 i1 i2 i1 i1 f1 f2 f2"


class Shape(NamedTuple):
    """The sizes of a system."""

    n: int  # states
    p: int  # outputs
    k: int  # inputs
    d: int  # flat directions
    g: int  # columns of G and of S0
    blocks: int
    width: int  # the size that all blocks have, or 0 if they differ
    hold: int

    @property
    def area(self) -> int:
        """The most entries in any one of the kernels' small matrices."""
        return (2 * self.n + self.p + self.d + 1) * (2 * (self.n + self.k) + self.d + 2)

    @property
    def is_small(self) -> bool:
        """Whether a fixed build gains, and its matrices fit on a thread's stack."""
        return self.n <= 16 and self.area <= 2500


class Layout(NamedTuple):
    """The rows, sorted by unit and then by time."""

    order: np.ndarray  # the caller's row at each sorted position
    bounds: np.ndarray  # unit u has the positions from bounds[u] up to bounds[u + 1]
    steps: np.ndarray  # the time since the previous position; 0 at a unit's first
    leads: np.ndarray  # (units, blocks): the time from a block's start to the unit's first row
    inputs: np.ndarray  # (rows, k), in the caller's order


@inline
def theta_columns(shape: Shape) -> int:
    """The number of columns of `theta`."""
    return shape.n + shape.k + 1 + 2 * shape.g


@inline
def extent(shape: Shape, blocks: np.ndarray, b: int) -> tuple[int, int]:
    """The first state and the size of block `b`; constants wherever the sizes allow."""
    if shape.width > 0:
        return b * shape.width, shape.width + 0
    return blocks[b, FIRST], blocks[b, SIZE]


@inner
def unpack(values: np.ndarray, slots: np.ndarray, unit: int, theta: np.ndarray) -> None:
    """Fill `theta` with one unit's coefficients."""
    clear(theta)
    flat = view(theta, 0, 1, theta.size)
    for j in range(len(slots)):
        flat[0, slots[j]] += values[unit, j]


@inner
def collect(gtheta: np.ndarray, slots: np.ndarray, unit: int, gvalues: np.ndarray) -> None:
    """The reverse of `unpack`. Leaves `gtheta` cleared."""
    flat = view(gtheta, 0, 1, gtheta.size)
    for j in range(len(slots)):
        gvalues[unit, j] += flat[0, slots[j]]
    clear(gtheta)


@inline
def drive(shape: Shape, layout: Layout, i: int, opening: bool, out: np.ndarray) -> None:
    """Write the input's level over the step into position `i`, then its change, to a column."""
    for j in range(shape.k):
        now = layout.inputs[layout.order[i], j]
        level, change = now, 0.0
        if not opening:
            if shape.hold == ZERO or shape.hold == LINEAR:
                level = layout.inputs[layout.order[i - 1], j]
            if shape.hold == LINEAR:
                change = now - level
            if layout.steps[i] == 0:
                level = 0.0  # rows at one time share one impulse
        out[j, 0], out[shape.k + j, 0] = level, change


@inner
def check_stored(shape: Shape, rows: int) -> None:
    """Refuse to hold matrices for more rows than any memory would take."""
    if rows * shape.n**2 > MOST_STORED:
        raise ValueError(_TOO_MUCH)


@inner
def check_sizes(values: np.ndarray, layout: Layout, y: np.ndarray, sigma: np.ndarray) -> None:
    """Guard the unchecked loops against data that `pm.set_data` has resized in part."""
    rows = len(layout.order)
    if len(y) != rows or len(layout.inputs) != rows or (len(sigma) != 1 and len(sigma) != rows):
        raise ValueError("X, y, sigma and inputs differ in length. Set them together.")
    if len(values) != 1 and len(values) != len(layout.bounds) - 1:
        raise ValueError("The number of units has changed. Build the model again.")

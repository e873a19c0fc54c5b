"""One component of a sum as a block of states, and blocks packed into a system for the solver."""

from dataclasses import dataclass, field

import numpy as np
import pytensor.tensor as pt

from pmde._inputs.arrays import is_symbolic
from pmde._inputs.matrices import Entries
from pmde._model.time.system import System
from pmde._solvers.kalman.system import MOST_STATES, Shape


@dataclass(frozen=True, eq=False)
class Block:
    """The sizes and non-zero entries of a block; `pmde._solvers.kalman.system` names the parts."""

    n: int
    p: int
    k: int
    kind: int
    flat: int = 0
    parts: dict[str, list[Entries]] = field(default_factory=dict)

    def is_symbolic(self, part: str) -> bool:
        """Whether a matrix holds a variable."""
        return any(is_symbolic(entries.data) for entries in self.parts.get(part, []))


def pack(blocks: list[Block], hold: int) -> System:
    """Lay blocks with equally many outputs out side by side."""
    sizes = [block.n for block in blocks]
    n, p, k = sum(sizes), blocks[0].p, max(block.k for block in blocks)
    if n > MOST_STATES:
        raise ValueError(
            f"The process comes to {n:,} states, and the limit is {MOST_STATES:,}. Use fewer, such "
            "as a season's first few harmonics; give independent series as units."
        )
    factors = [e for block in blocks for part in ("G", "S0") for e in block.parts.get(part, [])]
    g = max((int(entries.columns.max()) + 1 for entries in factors), default=1)
    firsts = np.cumsum([0, *sizes[:-1]])

    pieces = [(np.empty(0, int), np.empty(0, int), np.empty((1, 0)))]
    for owner, (block, first) in enumerate(zip(blocks, firsts, strict=True)):
        corners = {
            "F": (first, first),
            "B": (first, n),
            "m0": (first, n + k),
            "G": (first, n + k + 1),
            "S0": (first, n + k + 1 + g),
            "C": (n, first),
            "D": (n, n),
            "mean": (n, n + k),
        }
        for part, (top, left) in corners.items():
            for rows, columns, data in block.parts.get(part, []):
                slots = (top + rows) * (n + k + 1 + 2 * g) + left + columns
                if not is_symbolic(data):
                    slots, data = slots[data.any(axis=0)], data[:, data.any(axis=0)]
                pieces.append((slots, np.full(len(slots), owner), data))

    # The numbers go first, as one array, to keep the graph small.
    pieces.sort(key=lambda piece: is_symbolic(piece[2]))
    places, owners, arrays = zip(*pieces, strict=True)
    units = max(x.type.shape[0] if is_symbolic(x) else len(x) for x in arrays)
    numbers = [np.broadcast_to(x, (units, x.shape[1])) for x in arrays if not is_symbolic(x)]
    values = np.hstack(numbers)
    symbols = arrays[len(numbers) :]
    if symbols and units == 1 and all(x.type.shape == (1, 1) for x in symbols):
        # The gradient of a concatenation takes seconds longer to compile.
        values = pt.stack([*values[0], *(x[0, 0] for x in symbols)])[None]
    elif symbols:
        spread = [pt.broadcast_to(x, (units, x.type.shape[1])) for x in symbols]
        values = pt.concatenate([values, *spread], axis=1)

    width = sizes[0] if len(set(sizes)) == 1 else 0
    shape = Shape(n, p, k, sum(block.flat for block in blocks), g, len(blocks), width, hold)
    table = np.array([[f, b.n, b.flat, b.kind] for f, b in zip(firsts, blocks, strict=True)])
    return System(shape, values, np.concatenate(places), table, np.concatenate(owners))

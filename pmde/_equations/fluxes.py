"""Two derivatives along one axis with coefficients between them, as in ``D * w * D``.

The inner one gives each cell the flux through its upper and its lower face. Coefficients are
averaged to those faces, and the outer one adds the two. Under coefficients of 1 that is exactly the
centred second difference, at every boundary.

While k axes are *open*, there are 2ᵏ copies of the cells. Bit j of a copy's number says which face
it stands for, along the axis that was opened j-th.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from pmde._domains.domain import Difference, Domain

_SIDES = (1, -1)


@dataclass(frozen=True)
class Flux:
    """The inner derivative of such a pair, which `opens` its axis, or the outer one."""

    axis: int
    opens: bool


def face_cells(domain: Domain, opened: tuple[int, ...]) -> np.ndarray:
    """The cells whose mean is a coefficient's value in each row, with shape (2ᵏ, rows)."""
    cells = np.arange(domain.size)[None]
    for axis in opened:
        cells = np.hstack(
            [np.vstack([cells, domain._neighbours(axis, s)[0][cells]]) for s in _SIDES]
        )
    return cells


def on_faces(
    atom: Flux | Difference, domain: Domain, opened: tuple[int, ...]
) -> tuple[sparse.csr_array, np.ndarray, tuple[int, ...]]:
    """An atom's matrix while the axes `opened` are open, which rows exist, and the axes then."""
    n, axis, copies = domain.size, atom.axis, 2 ** len(opened)
    if isinstance(atom, Difference):
        matrix, exists = domain._difference(atom)
        matrix = sparse.block_diag([matrix] * copies, "csr") if opened else matrix
        return matrix, np.tile(exists, copies), opened
    if not domain._steps:
        raise ValueError("operator has a coefficient between two derivatives. Use diffusion.")
    if not atom.opens:
        inner = 2 ** opened.index(axis)
        both = sparse.hstack([sparse.eye_array(inner * n)] * 2)
        matrix = sparse.block_diag([both] * (copies // inner // 2), "csr")
        return matrix, np.ones(matrix.shape[0], bool), tuple(a for a in opened if a != axis)
    faces, exists = [], domain._difference(Difference(axis, "second"))[1]
    for side in _SIDES:
        across, signs = domain._neighbours(axis, side)
        flux = sparse.csr_array((signs, (np.arange(n), across)), (n, n)) - sparse.eye_array(n)
        faces.append(sparse.block_diag([flux * domain._steps[axis] ** -2] * copies))
    return sparse.vstack(faces, "csr"), np.tile(exists, 2 * copies), (*opened, axis)

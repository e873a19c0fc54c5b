"""The Hartley transform: a real Fourier transform that is orthogonal and its own inverse."""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Compiled, Floats, allocating

LARGE_PRIME = 100  # from here, Bluestein's transforms of a power of two cost less than p passes


class Cells(NamedTuple):
    """The shape of a grid, with 1 for an axis that it lacks."""

    first: int = 1
    second: int = 1
    third: int = 1


@allocating
def _stockham(x: np.ndarray, n: int) -> np.ndarray:
    """Stockham's FFT along the first axis, of length `n`. It overwrites `x`.

    Each prime factor p of `n` costs p passes over the data.
    """
    roots, out = np.empty(n, np.complex128), np.empty_like(x)
    for j in range(n):
        roots[j] = complex(np.cos(2 * np.pi * j / n), -np.sin(2 * np.pi * j / n))
    left, run = n, len(x) // n
    while left > 1:
        p = 2
        while left % p:
            p += 1
        m = left // p
        for j in range(m):
            for k in range(p):
                target = out[(p * j + k) * run : (p * j + k + 1) * run]
                target[:] = 0
                for r in range(p):
                    root = roots[(k * (j + r * m)) % left * (n // left)]
                    source = x[(j + r * m) * run :]
                    for i in range(run):
                        target[i] += root * source[i]
        x, out, left, run = out, x, m, run * p
    return x


@allocating
def _bluestein(x: np.ndarray, n: int) -> np.ndarray:
    """The same transform as a convolution with a chirp, as 2jk = j² + k² − (k − j)²."""
    others, m = len(x) // n, 1
    while m < 2 * n - 1:
        m *= 2
    chirp, padded = np.zeros(m, np.complex128), np.zeros(m * others, np.complex128)
    for j in range(n):
        angle = np.pi * (j * j % (2 * n)) / n
        chirp[j] = chirp[-j] = complex(np.cos(angle), np.sin(angle))
        for i in range(j * others, (j + 1) * others):
            padded[i] = x[i] * chirp[j].conjugate()
    response, padded = _stockham(chirp.copy(), m), _stockham(padded, m)
    for i in range(len(padded)):  # the inverse transform is the conjugate's, conjugated
        padded[i] = (padded[i] * response[i // others]).conjugate()
    padded = _stockham(padded, m)
    for i in range(len(x)):
        x[i] = (padded[i] * chirp[i // others]).conjugate() * (1 / m)
    return x


@allocating
def _transform_first_axis(x: np.ndarray, n: int) -> np.ndarray:
    """The Fourier transform along the first axis, of length `n`, which then becomes the last."""
    rough, others, out = n, len(x) // n, np.empty_like(x)
    for p in range(2, LARGE_PRIME):
        while rough % p == 0:
            rough //= p
    x = _stockham(x, n) if rough == 1 else _bluestein(x, n)
    for j in range(n):
        for i in range(others):
            out[i * n + j] = x[j * others + i]
    return out


@Compiled
def hartley(cells: Cells, values: Annotated[Floats, "cells"]) -> Annotated[Floats, "cells"]:
    """Transform a grid's values, flattened in C order."""
    x, out = np.empty(len(values), np.complex128), np.empty(len(values))
    if len(values) != cells.first * cells.second * cells.third:
        raise ValueError("The values do not fill the grid.")
    for i in range(len(x)):
        x[i] = values[i] / np.sqrt(len(x))
    for n in cells:
        x = _transform_first_axis(x, n)
    for i in range(len(x)):
        out[i] = x[i].real - x[i].imag
    return out

"""The textbook Kalman filter and smoother, with enough digits that no cancellation matters."""

from dataclasses import dataclass
from functools import cache

import mpmath as mp
import numpy as np

precisely = mp.workdps(400)
VAGUE = 10**120  # the variance that stands for a diffuse start


def numbers(x):
    return np.vectorize(mp.mpf, otypes=[object])(np.array(x, object))


def companion(factors, noise):
    """F, G and C for a product of monic polynomials, each from its constant term up."""
    a = numbers([1])
    for factor in factors:
        a = np.convolve(a, numbers([*factor, 1]))
    eye = np.eye(len(a) - 1)
    return (
        np.vstack([numbers(eye[1:]) if len(a) > 2 else eye[1:], -a[:-1]]),
        eye[-1] * noise,
        eye[0],
    )


@dataclass
class Exact:
    """dx = Fx dt + G dW, read as Cx. Its first `flat` states are diffuse if `scale` is None."""

    F: np.ndarray
    G: np.ndarray
    C: np.ndarray
    flat: int = 0
    scale: float | None = None

    def __post_init__(self):
        self.F, self.G, self.C = map(numbers, (self.F, self.G, self.C))
        self.step = cache(self._step)

    def _step(self, h, first=0):
        """A and Q for the states from `first` on."""
        F, G = self.F[first:, first:], self.G[first:]
        if h * np.abs(F).sum() > 0.25:
            A, Q = self.step(h / 2, first)
            return A @ A, A @ Q @ A.T + Q
        A = a = numbers(np.eye(len(F)))
        Q = q = np.outer(G, G) * h
        for j in range(1, 50):
            a, q = F @ a * (h / j), F @ q * (h / (j + 1))
            q = q + q.T
            A, Q = A + a, Q + q
        return A, Q

    def start(self):
        P = numbers(np.eye(len(self.F)))
        if self.scale is not None:
            return P * self.scale**2
        P = P * VAGUE
        if self.flat < len(P):
            P[self.flat :, self.flat :] = self.step(mp.mpf(2) ** 24, self.flat)[1]
        return P

    def _filter(self, t, y, sigma):
        m, P, trail = numbers(np.zeros(len(self.F))), self.start(), []
        total = self.flat * mp.log(2 * mp.pi * VAGUE) / 2 if self.scale is None else 0
        for h, reading in zip(np.diff(numbers(t), prepend=t[0]), y, strict=True):
            A, Q = self.step(h)
            m, P = A @ m, A @ P @ A.T + Q
            gain, v, weight = 0 * m, 0, 0
            trail.append([A, m, P])
            if not np.isnan(reading):
                cross = P @ self.C
                weight, v = 1 / (self.C @ cross + mp.mpf(sigma) ** 2), reading - self.C @ m
                total += (mp.log(weight / (2 * mp.pi)) - v**2 * weight) / 2
                gain = cross * weight
                m, P = m + gain * v, P - np.outer(gain, cross)
            trail[-1] += [gain, v, weight]
        return total, trail

    def density(self, t, y, sigma):
        return self._filter(t, y, sigma)[0]

    def smooth(self, t, y, sigma):
        """The output's posterior mean and sd, and each reading's leave-one-out log density."""
        C, results = self.C, []
        r, N = 0 * C, 0 * self.F
        for A, m, P, gain, v, weight in reversed(self._filter(t, y, sigma)[1]):
            u, diagonal = v * weight - gain @ r, weight + gain @ N @ gain
            keep, cross = np.eye(len(C)) - np.outer(gain, C), P @ C
            r, N = r + C * u, keep.T @ N @ keep + np.outer(C, C) * weight
            left_out = (mp.log(diagonal / (2 * mp.pi)) - u**2 / diagonal) / 2 if weight else np.nan
            results.append([C @ m + cross @ r, mp.sqrt(C @ cross - cross @ N @ cross), left_out])
            r, N = A.T @ r, A.T @ N @ A
        return np.array(results[::-1], float).T


def with_gradient(function, point):
    """The value of `function` at the keyword arguments `point`, and its slope in each."""
    point, nudge = {name: mp.mpf(float(x)) for name, x in point.items()}, mp.mpf(10) ** -40
    value = function(**point)
    slopes = [(function(**{**point, k: x + nudge}) - value) / nudge for k, x in point.items()]
    return float(value), np.array(slopes, float)

"""From doses, with their repeats, lags and steady states, to one unit's events in order.

Times may be parameters, so the order is found anew at each call. A *channel* is a column of B.
"""

from typing import Annotated, NamedTuple

import numpy as np

from pmde._jit import Floats, Ints, allocating, inline, inner
from pmde._solvers.kalman.paging import paged
from pmde._solvers.kalman.system import BAD_DOSE, OK, Shape

# The kinds of entry. STEADY is a dose that ends an endless series, WASHOUT removes what earlier
# entries left or would yet bring, and LEVEL sets a channel to `amount`, changing by `slope`.
DOSE, STEADY, WASHOUT, LEVEL = range(4)
# The columns of `Regimen.late`: for the dose itself, its repeats, and any dose that has a lag.
ITSELF, REPEATED, LAGGED = range(3)
# The kinds of event. SERIES adds what the finished doses of a steady state leave, and RUNNING does
# so for one of its infusions, which goes on. WAIT only takes the step that leads to them.
READ, BOLUS, OPEN, CLOSE, WIPE, SET, SERIES, RUNNING, WAIT = range(9)

TIE = 2.0**-44  # times that differ by this share of their size differ by rounding
MOST_UNFINISHED = 10_000  # doses of one steady state that are yet to end at its time
MOST_DOSES = 10**7  # of one unit, up to its last row
_TOO_MANY = (
    f"doses has over {MOST_DOSES:,} for one unit, with their repeats. Check interval and repeats, "
    "or give so many as one infusion."
)


class Regimen(NamedTuple):
    """Doses, grouped by unit. Of tied entries, the earlier in these arrays comes first."""

    time: Annotated[Floats, "doses"]
    lag: Annotated[Floats, "doses"]
    amount: Annotated[Floats, "doses"]
    duration: Annotated[Floats, "doses"]
    interval: Annotated[Floats, "doses"]
    slope: Annotated[Floats, "doses"]
    kind: Annotated[Ints, "doses"]
    channel: Annotated[Ints, "doses"]
    repeats: Annotated[Ints, "doses"]  # −1 leaves the dose itself out
    late: Annotated[Ints, "doses, 3"]  # 1 where it follows a reading at the same time
    firsts: Annotated[Ints, "units + 1"]  # unit u has the doses firsts[u] up to firsts[u + 1]


class Events(NamedTuple):
    """What happens to one unit. `order` lists those that take place, in their order."""

    time: np.ndarray
    kind: np.ndarray
    source: np.ndarray  # the dose, or for READ the row
    value: np.ndarray  # an amount or a rate
    age: np.ndarray  # of a steady state's latest finished dose, or of a running one
    governs: np.ndarray  # the row whose coefficients hold on the way to it
    order: np.ndarray


class _Clock(NamedTuple):
    """A unit's sorted times, and the result of the latest search, near which the next will be."""

    times: np.ndarray
    latest: np.ndarray


@inner
def _before(clock: _Clock, t: float) -> int:
    """How many of the times are below `t`."""
    times, low, high, stride = clock.times, clock.latest[0], clock.latest[0], 1
    while low > 0 and times[low - 1] >= t:
        low, high, stride = max(low - stride, 0), low - 1, 2 * stride
    while high < len(times) and times[high] < t:
        low, high, stride = high + 1, min(high + stride, len(times)), 2 * stride
    while low < high:
        middle = (low + high) // 2
        low, high = (middle + 1, high) if times[middle] < t else (low, middle)
    clock.latest[0] = low
    return low


@inner
def _snap(clock: _Clock, t: float, size: float, late: int) -> float:
    """`t`, or if it ties with some of the times, a time that sorts before them or after them."""
    times, slack = clock.times, TIE * max(abs(t), size) + 1e-300
    low, high = _before(clock, t - slack), _before(clock, t + slack)
    if low == high:
        return t
    return times[high - 1] + 2.3e-16 * abs(times[high - 1]) + 1e-300 if late else times[low]


@inline
def _span(regimen: Regimen, r: int, end: float) -> tuple[int, int]:
    """The first and the last of an entry's doses that matter up to `end`; its own is number 0."""
    interval, first, last = regimen.interval[r], 0, regimen.repeats[r]
    if regimen.kind[r] == STEADY:
        first = -int(min((regimen.lag[r] + regimen.duration[r]) / interval * (1 - TIE), 1e18))
    if last > 0 and regimen.time[r] + (last - 1) * interval > end:
        last = max(0, int((end - regimen.time[r]) / interval) + 1)
    return first, last


@inner
def _add(
    events: Events, e: int, time: float, kind: int, source: int, value: float, age: float
) -> int:
    events.time[e], events.kind[e], events.source[e] = time, kind, source
    events.value[e], events.age[e] = value, age
    return e + 1


@inner
def _expand(regimen: Regimen, r: int, clock: _Clock, events: Events, e: int) -> int:
    """Write an entry's events from position `e` on, and return the next position."""
    kind, lag, amount = regimen.kind[r], regimen.lag[r], regimen.amount[r]
    time, duration, interval = regimen.time[r], regimen.duration[r], regimen.interval[r]
    now, none = _snap(clock, time, 0.0, regimen.late[r, ITSELF]), np.int64(0)
    if kind == WASHOUT:
        return _add(events, e, now, none + WIPE, r, 0.0, 0.0)
    if kind == LEVEL:
        return _add(
            events, e, _snap(clock, time + lag, abs(time), none), none + SET, r, amount, 0.0
        )
    first, last = _span(regimen, r, clock.times[-1])
    rate = amount / duration if duration > 0 else amount
    if kind == STEADY:
        age = max((1 - first) * interval - lag - duration, 0.0)
        e = _add(events, e, now, none + WAIT, r, 0.0, 0.0)
        e = _add(events, e, now, none + SERIES, r, rate, age)
    for j in range(first, last + 1):
        start = time + lag + j * interval
        end = start + duration
        if duration > 0 and lag + j * interval < 0:
            e = _add(events, e, now, none + RUNNING, r, rate, -lag - j * interval)
            e = _add(events, e, max(end, now), none + CLOSE, r, rate, 0.0)
        elif end > max(start, now):
            start = max(start, now)
            own = amount / (end - start)  # so that the whole amount is given, however briefly
            e = _add(events, e, start, none + OPEN, r, own, 0.0)
            e = _add(events, e, end, none + CLOSE, r, own, 0.0)
        else:
            late = regimen.late[r, LAGGED if lag > 0 else REPEATED if j else ITSELF]
            start = max(_snap(clock, start, abs(time), late + (duration > 0)), now)
            e = _add(events, e, start, none + BOLUS, r, amount, 0.0)
    return e


@inner
def _run(times: np.ndarray, order: np.ndarray, first: int) -> int:
    """Where the rising stretch of `order` that begins at `first` ends."""
    end = min(first + 1, len(order))
    while end < len(order) and times[order[end]] >= times[order[end - 1]]:
        end += 1
    return end


@allocating
def _sort(times: np.ndarray, order: np.ndarray, spare: np.ndarray) -> np.ndarray:
    """A stable order, in one of two arrays. It merges rising stretches, of which there are few."""
    for i in range(len(order)):
        order[i] = i
    while _run(times, order, np.int64(0)) < len(order):
        first: int = np.int64(0)  # type: ignore[assignment]
        while first < len(order):
            middle = _run(times, order, first)
            i, j, end = first, middle, _run(times, order, middle)
            for place in range(first, end):
                left = j == end or (i < middle and times[order[i]] <= times[order[j]])
                spare[place] = order[i] if left else order[j]
                i, j = i + left, j + (not left)
            first = end
        order, spare = spare, order
    return order


@inner
def _keep(regimen: Regimen, rows: np.ndarray, events: Events) -> int:
    """Drop from `order` what is washed out or comes after the last row; returns what is left."""
    count, position, wipe = 0, 0, -1
    for e in events.order:
        if position == len(rows):
            break
        kind, r = events.kind[e], events.source[e]
        events.governs[e] = rows[position]
        if kind == READ:
            position += 1
        elif wipe >= 0:
            gap = regimen.time[r] - regimen.time[wipe]
            if r < wipe if abs(gap) <= TIE * abs(regimen.time[wipe]) else gap < 0:
                continue
        if kind == WIPE:
            wipe = r
        events.order[count] = e
        count += 1
    return count


@inner
def _at_rest(events: Events, clock: _Clock, rows: np.ndarray, offset: int) -> None:
    """Give a steady state that ties with a row the coefficients in force at that row."""
    for e in events.order:
        if events.kind[e] == SERIES or events.kind[e] == RUNNING:
            t = events.time[e]
            slack = TIE * abs(t) + 2e-300
            position = _before(clock, t - slack)
            if position < len(rows) and clock.times[position] <= t + slack:
                events.governs[e] = offset + rows[position]


@allocating
def schedule(
    shape: Shape, regimen: Regimen, unit: int, rows: np.ndarray, all_times: np.ndarray
) -> tuple[int, Events]:
    """A status, and the events of a unit whose `rows` are in order."""
    times, status, room = np.empty(len(rows)), OK, len(rows)
    for i in range(len(rows)):
        times[i] = all_times[rows[i]]
    doses = range(regimen.firsts[unit], regimen.firsts[unit + 1])
    for r in doses:
        lag, duration = regimen.lag[r], regimen.duration[r]
        total = regimen.time[r] + regimen.amount[r] + lag + duration
        first, last = 0, 0
        if lag >= 0 and duration >= 0 and np.isfinite(total):
            first, last = _span(regimen, r, times[-1])
        else:
            status = BAD_DOSE
        if first < -MOST_UNFINISHED:
            status = BAD_DOSE
        room += 2 * (last - first + 2) if status == OK else 0
        if room > len(rows) + 2 * (MOST_DOSES + len(doses)):
            raise ValueError(_TOO_MANY)
    floats, ints = paged(np.empty((3, room))), paged(np.empty((5, room), np.int64))
    events = Events(floats[0], ints[0], ints[1], floats[1], floats[2], ints[2], ints[3])
    if status != OK:
        return status, events
    e, clock = np.int64(0), _Clock(times, np.zeros(1, np.int64))
    for r in doses:
        e = _expand(regimen, r, clock, events, e)
    for i in range(len(rows)):
        e = _add(events, e, times[i], np.int64(READ), rows[i], 0.0, 0.0)
    order = _sort(events.time, ints[3, :e], ints[4, :e])
    events = Events(floats[0], ints[0], ints[1], floats[1], floats[2], ints[2], order)
    order = order[: _keep(regimen, rows, events)]
    events = Events(floats[0], ints[0], ints[1], floats[1], floats[2], ints[2], order)
    if shape.varying:
        _at_rest(events, clock, rows, len(all_times))
    return status, events

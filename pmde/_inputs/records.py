"""Reading the event records of a NONMEM data set."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from pmde._inputs.arrays import is_symbolic, list_rows, read_column, to_floats
from pmde._inputs.axes import preview
from pmde._inputs.clock import read_times
from pmde._inputs.courses import Column, Course, read_by_dose, spread, whole_numbers
from pmde._inputs.frames import row_axis
from pmde._inputs.tables import read_columns
from pmde._inputs.types import Data, Tensor
from pmde._ops.arrays import module
from pmde._solvers.kalman.schedule import DOSE, STEADY, WASHOUT

READING, GIVEN, OTHER, RESET, RESET_AND_GIVEN = range(5)  # the values of EVID


def _refuse(bad: np.ndarray, fault: str, remedy: str) -> None:
    if bad.any():
        raise ValueError(f"{fault} in {list_rows(bad)} of the table. {remedy}")


class _Records:
    """The columns of a data set, by their names in capitals."""

    def __init__(self, raw: Data) -> None:
        self.table = read_columns("table", raw)
        self.index = row_axis("table", self.table, len(self.table))
        levels = [x for x in self.table.index.names if x is not None and x not in self.table]
        self.table = self.table.reset_index(levels) if levels else self.table
        for name in ("TIME", "AMT"):
            if name not in self._names:
                raise ValueError(
                    f"table has no column {name}; its columns start {preview(self.table.columns)}. "
                    "Rename the one that holds it, and check the file's separator."
                )

    @property
    def _names(self) -> list[str]:
        return [str(name).strip().lstrip("#@ ").upper() for name in self.table.columns]

    def column(self, name: str) -> pd.Series | None:
        if (count := self._names.count(name)) > 1:
            raise ValueError(f"table has {count} columns named {name}, in any case. Keep one.")
        return self.table.iloc[:, self._names.index(name)] if count else None

    def numbers(self, name: str, empty: float | np.ndarray = 0) -> np.ndarray:
        """A column as floats, with `empty` for what is absent."""
        if (column := self.column(name)) is None:
            return np.zeros(len(self.table)) + empty
        if column.dtype.kind not in "iufb":
            text = column.astype("string").str.strip().replace({".": None, "": None})
            column = pd.to_numeric(text, errors="coerce")
            if (bad := (column.isna() & text.notna()).to_numpy()).any():
                fault = f"{name} is {text[bad].iloc[0]!r}, which is no number,"
                _refuse(bad, fault, "Convert the column to numbers, with . or NaN for empty.")
        values = to_floats(name, column, missing=True)
        return np.where(np.isnan(values), empty, values)

    def times(self) -> pd.Index:
        column = self.column("TIME")
        assert column is not None
        is_text = column.dtype.kind not in "iumM" and not isinstance(column.dtype, pd.PeriodDtype)
        return read_times("TIME", self.numbers("TIME") if is_text else column)


def _ties(records: _Records, evid: np.ndarray, keys: list[np.ndarray]) -> np.ndarray:
    """For each record: whether readings at its time stand before it, and whether after it."""
    position = np.where(evid == READING, np.arange(len(evid)), np.nan)
    every = pd.Series(position).groupby(keys)
    real = pd.Series(np.where(records.numbers("MDV") == 0, position, np.nan)).groupby(keys)
    first, last = (real.transform(x).fillna(every.transform(x)).to_numpy() for x in ("min", "max"))
    return np.stack([first < np.arange(len(evid)), last > np.arange(len(evid))])


def _events(records: _Records, amount: np.ndarray, rate: np.ndarray, ss: np.ndarray) -> np.ndarray:
    """EVID, once the records are known to be of the kinds that are supported."""
    _refuse(amount < 0, "AMT is negative", "Give zero or more.")
    evid = records.numbers("EVID", (amount > 0) | (ss > 0))
    kinds = "0 is a reading, 1 a dose, 2 another event, 3 a reset, and 4 a reset and a dose."
    _refuse(~np.isin(evid, range(5)), "EVID is not supported", f"Recode it: {kinds}")
    given = (evid == GIVEN) | (evid == RESET_AND_GIVEN)
    _refuse(~given & (amount > 0), "AMT is positive, but EVID is no dose's,", f"Mend one: {kinds}")
    _refuse(given & ~np.isin(ss, range(3)), "SS is not supported", "Use 0, 1 or 2.")
    _refuse(
        given & (rate < 0) & (rate != -1) & (rate != -2),
        "RATE is not supported",
        "Give a rate, 0 for a bolus, or -1 or -2 with the keyword rate or duration.",
    )
    _refuse(
        (evid != READING) & (records.numbers("CMT") < 0),
        "CMT is negative, which would turn a compartment off,",
        "That is not supported. Drop the record, or read the amount collected with average=.",
    )
    return evid


class _Keywords:
    """The arguments that go with the records, at the rows of some doses."""

    def __init__(self, records: _Records, given: Mapping[str, Data]) -> None:
        self._columns = {
            name: spread(name, raw, read_by_dose(name, raw, missing=True), records.index, "record")
            for name, raw in given.items()
        }

    def at(self, name: str, rows: np.ndarray, needed: np.ndarray, filler: float) -> Tensor:
        """One of them, with `filler` where it is not `needed`."""
        if not needed[rows].any():
            return np.full(len(rows), filler)
        if name not in self._columns:
            _refuse(needed, f"RATE asks for a modelled {name}", f"Pass {name}= to from_records.")
        column: Column = self._columns[name]
        if isinstance(column, pd.Index):
            raise TypeError(
                f"{name} holds timedeltas. Give numbers, in the equation's unit of time."
            )
        if not is_symbolic(column):
            positive = name in ("rate", "duration")
            fine = column > 0 if positive else column >= 0
            remedy = "Give a positive value." if positive else "Give zero or more."
            _refuse(needed & ~fine, f"{name} is negative, missing or out of range", remedy)
        found = column[rows]
        return found if needed[rows].all() else module(found).where(needed[rows], found, filler)


def read_records(raw: Data, given: Mapping[str, Data]) -> tuple[Course, bool]:
    """The doses and washouts in the table's order, and whether they name their units."""
    records = _Records(raw)
    keywords, time, ids = _Keywords(records, given), records.times(), records.column("ID")
    unit = np.zeros(len(time), np.int64) if ids is None else read_column("ID", ids)
    keys = [pd.factorize(unit)[0], time.factorize(sort=True)[0]]
    _refuse(
        (pd.Series(keys[1]).groupby(keys[0]).diff() < 0).to_numpy(),
        "TIME runs backward within an ID",
        "Sort the records. Give an occasion that restarts the clock its own ID, or later times.",
    )
    amount, rate, ss, interval = map(records.numbers, ("AMT", "RATE", "SS", "II"))
    evid = _events(records, amount, rate, ss)
    dosed = (evid == GIVEN) | (evid == RESET_AND_GIVEN)
    washed = (evid >= RESET) | (dosed & (ss == 1))
    # An infusion that has run for ever is a series of unit length, which ends at its record.
    endless = dosed & (ss > 0) & (amount == 0) & (interval == 0) & ((rate > 0) | (rate == -1))
    finite, (before, after) = dosed & ~endless, _ties(records, evid, keys)

    rows = np.repeat(np.arange(len(time)), washed.astype(int) + dosed)
    is_washout = washed[rows] & (np.diff(rows, prepend=-1) != 0)
    lag = keywords.at("lag", rows, finite, 0.0)
    jumps = washed | (finite & (rate == 0) & (amount > 0))
    if not is_symbolic(lag):
        jumps[rows[(lag > 0) & ~washed[rows] & (ss[rows] == 0)]] = False
    _refuse(
        jumps & before & after,
        "A bolus, steady state or reset has readings on both sides at one time",
        "The state has one value at a time: move the later readings a moment on.",
    )

    paced = dosed & ((rate > 0) | (rate == -1))
    pace = keywords.at("rate", rows, dosed & (rate == -1), 0.0) + np.maximum(rate, 0)[rows]
    available = amount[rows] * keywords.at("bioavailability", rows, finite, 1.0)
    duration = keywords.at("duration", rows, dosed & (rate == -2), 0.0) + endless[rows]
    if paced.any():
        duration = duration + available * paced[rows] / (pace + ~paced[rows])
    repeats = whole_numbers("ADDL", records.numbers("ADDL") * dosed)
    course = Course(
        time=time[rows],
        lag=lag,
        amount=available + pace * endless[rows] if endless.any() else available,
        duration=duration,
        interval=(interval + endless)[rows],
        kind=np.where(is_washout, WASHOUT, np.where(ss[rows] > 0, STEADY, DOSE)),
        state=np.maximum(whole_numbers("CMT", records.numbers("CMT") * dosed) - 1, 0)[rows],
        repeats=np.where(endless, -1, repeats)[rows],
        late=np.stack([before, before | True, before & False], axis=1).astype(np.int64)[rows],
        unit=unit[rows],
        row=rows,
        is_reset=is_washout & (evid[rows] >= RESET),
    )
    return course, ids is not None

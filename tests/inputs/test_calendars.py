"""Dates, periods and the units that they are counted in."""

import numpy as np
import pandas as pd
import pytest
from oracle import assert_close

from pmde import ODE, D, Start, StateSpace

Y = np.sin(np.arange(12.0))
AS_FOR_T = -11.935212


def evidence(X, time_unit=None):
    return ODE(D + 0.5, 1, time_unit=time_unit).condition(X, Y, 0.1).log_marginal_likelihood()


@pytest.mark.parametrize("frequency", ["M", "Q", "Y", "W", "D", "h"])
def test_periods_need_no_unit(frequency):
    periods = pd.period_range("2023-01", periods=12, freq=frequency)
    for X in (periods, pd.Series(periods), list(periods)):
        assert evidence(X) == pytest.approx(AS_FOR_T, abs=1e-6)


@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("unit", ["MS", "ME", "QS", "YS", "B", "W", "D", "h"])
def test_a_calendar_counts_its_periods(unit, zone):
    """The days run over a change of the clocks."""
    dates = pd.date_range("2023-03-22", periods=12, freq={"W": "W-WED"}.get(unit, unit), tz=zone)
    assert evidence(dates, unit) == pytest.approx(AS_FOR_T, abs=1e-6)


def test_a_fixed_duration_keeps_elapsed_time():
    dates = pd.date_range("2023-01-01", periods=12, freq="MS")
    assert_close(evidence(dates, "30D"), evidence((dates - dates[0]).days / 30))


def test_forecasts_and_starts_are_on_the_calendar():
    months = pd.period_range("2023-01", periods=15, freq="M")
    plain = StateSpace(0.9, 1, start=Start(3, 1, -2)).condition(range(12), Y, 0.1)
    dated = StateSpace(0.9, 1, start=Start(3, 1, "2022-11")).condition(months[:12], Y, 0.1)
    found = dated.predict(months[12:])
    assert_close(found["mean"], plain.predict([12, 13, 14])["mean"])
    assert found.time.to_index().equals(months[12:])


@pytest.mark.parametrize(("unit", "day"), [("MS", "2023-04-02"), ("B", "2023-04-01")])
def test_a_date_off_the_calendar_is_refused(unit, day):
    dates = pd.date_range("2023-01-02", periods=11, freq=unit).insert(4, pd.Timestamp(day))
    with pytest.raises(ValueError, match=r"off the calendar.*row 4"):
        evidence(dates, unit)


@pytest.mark.parametrize("unit", ["1", "1MS", 1, "0D", "month"])
def test_an_ambiguous_unit_is_refused(unit):
    with pytest.raises(ValueError, match="time_unit must be a unit of time"):
        ODE(D + 1, 1, time_unit=unit)


def test_dates_without_a_unit_are_told_of_calendars():
    with pytest.raises(ValueError, match="time_unit='MS'"):
        evidence(pd.date_range("2023-01-01", periods=12, freq="MS"))


def test_five_centuries_of_nanoseconds():
    dates = pd.DatetimeIndex([f"{year}-06-01" for year in np.linspace(1700, 2200, 12, dtype=int)])
    assert evidence(dates.as_unit("ns"), "20000D") == evidence(dates.as_unit("s"), "20000D")

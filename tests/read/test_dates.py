from datetime import date, datetime

import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp

BERLIN = {"timezone": "Europe/Berlin"}


def read(times, **options):
    return tpp.read_events({"time": times}, time="time", **options)


def instants(times, **options):
    data = read(times, unit="seconds", **options)
    return pd.to_datetime(data.origins[0] + data.times, unit="s").tolist()


@pytest.mark.parametrize(
    ("times", "options"),
    [
        (["2024-02-01T15:30:00", "2024-02-13"], {}),
        (["2024/02/01 15:30", "2024/2/13"], {}),
        ([" 2024-02-01 15:30:00 UTC", "2024-02-13T00:00:00Z"], {}),
        (["2024-02-01T16:30+01:00", "2024-02-12T19:00:00-0500"], {}),
        (["01/02/2024 15:30", "13/02/2024"], {}),
        (["1.2.2024, 15:30", "13.2.2024"], {}),
        (["01-02-2024 15:30", "13-02-2024"], {"dayfirst": True}),
        (["2/1/24 3:30 PM", "2/13/24 12:00 AM"], {}),
        (["2/1/2024 3:30:00 pm", "2024-02-13"], {"dayfirst": False}),
        (["2/1/24 3:30:00.000 PM", "2/13/24 12:00 AM"], {}),
        (["1 Feb 2024 15:30", "February 13, 2024"], {}),
        (["01-Feb-24 15:30", "13-Feb-24"], {}),
        (["Thu Feb 01 2024 16:30:00 GMT+0100", "Tue, 13 Feb 2024 00:00:00 GMT"], {}),
        (["2024-02-01 16:30", "2024-02-13T00:00Z"], BERLIN),
        (["2024-02-01 15:30", "2024-02-13"], {"dayfirst": True}),
        ([datetime(2024, 2, 1, 15, 30), date(2024, 2, 13)], {}),
        ([1706801400, 1707782400], {"time_format": "unix"}),
        (["1706801400000", "1707782400000.0"], {"time_format": "unix_ms"}),
        ([202402011530, 202402130000], {"time_format": "%Y%m%d%H%M"}),
    ],
)
def test_spellings(times, options):
    assert instants(times, **options) == [datetime(2024, 2, 1, 15, 30), datetime(2024, 2, 13)]


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        (["01/02/2024", "03/04/2024"], {}, "row 0.*set dayfirst=True or dayfirst=False"),
        (["13/02/2024", "14/02/2024", "02/15/2024"], {}, "row 2.*not a valid day-first"),
        (["13/02/2024"], {"dayfirst": False}, "not a valid month-first"),
        (["13/02/65"], {}, "four digits"),
        (["01-02-03"], {}, "time_format="),
        (["01-02-03 4:00 PM"], {}, "time_format="),
        (["2024-01-01", "2024-02-30"], {}, "row 1.*not a valid date"),
        (["2024-01-01", "2024-13-01"], {}, "row 1.*not a valid date"),
        (["2024-01-01", "2024"], {"time_format": "%Y-%m-%d"}, "row 1.*does not fit"),
        (["2024-01-01", "2024-01-02", "2024"], {}, "row 2.*not a valid date"),
        (["2024-01-01", "now"], {}, "row 1.*not a valid date"),
        (["2024-01-01", None], {}, "row 1.*missing"),
        (["10:30:00"], {}, "with its year"),
        (["5 March"], {}, "with its year"),
        (["2024-01-01 10:00 CST"], {}, "not a valid date"),
        (["2024-01-01T10:00Z", "2024-01-01T11:00"], {}, "row 1.*set timezone="),
        (["2024-10-27 02:30"], BERLIN, "repeated_hour="),
        (["2024-03-31 02:30"], BERLIN, "does not exist"),
        (["2024-01-01"], {"timezone": "Berlin"}, "Unknown timezone"),
        (["2024-01-01"], {"end": "2024-01-02T00:00+09:00"}, "set timezone="),
        (["2024-01-01"], {"end": 30}, "give a date"),
        ([20240131, 20240201], {}, "time_format='%Y%m%d' or 'number'"),
        ([1706801400], {"end": "2025-01-01"}, "time_format='unix'"),
        ([1706801400000], {"time_format": "unix"}, "unix_ms"),
        ([1706801400000000001], {}, "unix_ns"),
    ],
)
def test_doubt_is_refused(times, options, message):
    with pytest.raises(tpp.DataError, match=message):
        read(times, **options)


def test_dayfirst_settles_the_order():
    assert instants(["01/02/2024"], dayfirst=True) == [datetime(2024, 2, 1)]
    assert instants(["01/02/2024"], dayfirst=False) == [datetime(2024, 1, 2)]
    assert read(["31/01/2024"], end="01/02/2024").T_obs == 1


def test_summer_time():
    spring = ["2024-03-30 12:00", "2024-03-31 12:00"]
    assert read(spring, unit="h", **BERLIN).times[1] == 23
    data = read(pd.to_datetime(spring).tz_localize("Europe/Berlin"), unit="h", end="2024-04-01")
    assert (data.times[1], data.T_obs[0], data.clock.timezone) == (23, 35, "Europe/Berlin")
    for which, hours in [("first", 2.5), ("second", 3.5)]:
        options = {"start": "2024-10-27", "unit": "h", "repeated_hour": which}
        assert read(["2024-10-27 02:30"], **options, **BERLIN).times[0] == hours


def test_nanoseconds_are_differenced_exactly():
    stamps = ["2024-01-01T00:00:00.000000001", "2024-01-01T00:00:00.000000004"]
    assert read(stamps, unit="ns").times.tolist() == [0, 3]
    ticks = 1704067200 * 10**9 + np.array([1, 4])
    assert read(ticks, unit="ns", time_format="unix_ns").times.tolist() == [0, 3]
    assert read(ticks, start=1704067200 * 10**9).times.tolist() == [1, 4]


def test_centuries():
    assert read(["1600-01-01", "2000-01-01"], end="2400-01-01").T_obs == 2 * 146097


def test_durations():
    data = read(pd.to_timedelta(["12h", "2D"]), end=pd.Timedelta("3D"))
    assert (data.times.tolist(), data.T_obs[0], data.clock.dated) == ([0.5, 2], 3, False)

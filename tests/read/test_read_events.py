"""Windows, types, sequences and subjects, and what is refused."""

import gzip

import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp
from bayestpp.data.schema import Schema

EVENTS = pd.DataFrame({"id": [10, 2, 2], "time": [7.0, 5.0, 3.0], "kind": ["b", "a", "b"]})
SUBJECTS = pd.DataFrame(
    {
        "id": [5, 10, 2],
        "entry": [0, 6, 1],
        "exit": [4, 9, 8],
        "age": [50, 60, 70],
        "arm": ["x", "y", "x"],
        "outcome": [1, None, 0],
    }
)


def read(source=EVENTS, **options):
    return tpp.read_events(source, **{"time": "time", "sequence": "id", "end": 10, **options})


def marks(values, **options):
    table = {"time": np.arange(len(values)), "kind": values}
    return tpp.read_events(table, time="time", mark="kind", **options)


def test_without_start_numbers_stay():
    data = read()
    assert data.times.tolist() == [3, 5, 7] and data.ids.tolist() == [2, 10]
    assert not data.token_roles.has_origin and data.clock.origin == 0


def test_identifiers_saved_as_floats(write):
    events = EVENTS.astype({"id": float})
    for source in (events, write(events.to_csv())):
        assert read(source, subjects=SUBJECTS).ids.tolist() == [2, 5, 10]


def test_start_is_the_origin():
    data = tpp.read_events({"t": [104, 101]}, time="t", start=100, end=110, score_from=102)
    assert (data.times.tolist(), data.T_start[0], data.T_obs[0]) == ([1, 4], 2, 10)
    assert data.token_roles.has_origin and data.clock.origin == data.origins[0] == 100


@pytest.mark.parametrize(
    ("end", "expected"), [("latest", [7, 7]), ("last_event", [5, 7]), ("8.5", [8.5, 8.5])]
)
def test_ends(end, expected):
    assert read(end=end).T_obs.tolist() == expected


@pytest.mark.parametrize("as_files", [False, True])
def test_subjects(write, as_files):
    events, subjects = EVENTS, SUBJECTS
    if as_files:
        events, subjects = write(events.to_csv()), write(subjects.to_csv(), "subjects.csv")
    columns = {"start": "entry", "end": "exit", "covariates": ["age", "arm"], "label": "outcome"}
    data = read(events, subjects=subjects, **columns)
    assert data.ids.tolist() == [2, 5, 10] and data.offsets.tolist() == [0, 2, 2, 3]
    assert data.times.tolist() == [2, 4, 1] and data.T_obs.tolist() == [7, 4, 3]
    assert data.origins.tolist() == [1, 0, 6] and data.clock.origin is None
    assert data.covariates.to_dict("list") == {"age": [70, 50, 60], "arm": ["x", "x", "y"]}
    assert data.labels.tolist() == [0, 1, None]


def test_subjects_with_no_events_at_all(write):
    subjects = {"id": [1], "entry": ["2024-01-01"]}
    for events in (write("id,time\n"), EVENTS[:0]):
        data = read(events, subjects=subjects, start="entry", end="2024-01-11")
        assert len(data.times) == 0 and data.T_obs.tolist() == [10]


def test_columns_of_the_events_may_describe_sequences():
    data = read(EVENTS.merge(SUBJECTS), start="entry", end="latest", covariates="arm")
    assert data.T_obs.tolist() == [6, 1] and data.covariates["arm"].tolist() == ["x", "y"]


@pytest.mark.parametrize(
    ("values", "options", "types", "names", "D"),
    [
        ([2, 0], {}, [2, 0], None, 3),
        (["1.0", "0"], {}, [1, 0], None, 2),
        ([3, 1, 2], {}, [2, 0, 1], ("1", "2", "3"), 3),
        ([404, 0, 50], {}, [2, 0, 1], ("0", "50", "404"), 3),
        ([2, 1], {"D": 4}, [2, 1], None, 4),
        (["02", "01"], {}, [1, 0], ("01", "02"), 2),
        (["NA", "K"], {}, [1, 0], ("K", "NA"), 2),
        (["b", "c"], {"type_names": ["c", "a", "b"]}, [2, 0], ("c", "a", "b"), 3),
        ([1, 1], {"type_names": ["up", "down"]}, [1, 1], ("up", "down"), 2),
        ([-1, 1], {"type_names": [-1, 1]}, [0, 1], ("-1", "1"), 2),
    ],
)
def test_marks(values, options, types, names, D):
    data = marks(values, **options)
    assert (data.types.tolist(), data.type_names, data.D) == (types, names, D)


@pytest.mark.parametrize(
    ("trained", "new", "types"),
    [([0, 1, 2], [2, 1], [2, 1]), ([1, 2, 3], [3, 2], [2, 1]), ([0, 2, 500], [2, 0], [1, 0])],
)
def test_codes_in_new_data_mean_what_they_meant_in_training(trained, new, types):
    training = marks(trained)
    schema = Schema(training.D, training.token_roles, type_names=training.type_names)
    assert schema.match(marks(new)).types.tolist() == types


def test_roles_by_name_and_by_code():
    roles = marks(["dose", "fit", "death"], context_types="dose", absorbing_types=["death"])
    assert roles.token_roles == tpp.TokenRoles(context_types=[1], absorbing_types=[0])
    assert marks([1, 2, 3], context_types=[1]).token_roles.context_types == (0,)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("Title\n\ntime,x\n1,a\n\n,b\n", {}, r"events.csv, row 6, column 'time'.*missing"),
        ("time,x\n1,a\n \nNA,b\n", {}, "row 4.*missing"),
        ("time\n1\ninf\n", {}, "row 3.*infinite"),
        ("time\n1\n2\nTotal\n", {}, "row 4.*'Total' looks like a summary row"),
        ("time\n1\n0x10\n", {}, "row 3.*is not a number"),
        ("time,x\n1,a\n2,5,b\n", {}, "row 3.*3 cells"),
        ('time,x\n1,"a\n2,b\n3,c\n', {}, "row 2.*quot"),
        ("time,x\n1,a\0\n", {}, "NUL|not text"),
        ("time;x\n1,234;a\n", {}, "set decimal="),
        ("time;x\n1.234;a\n", {}, "set decimal="),
        ("time;x\n1,5;a\n2,5;a\n2.5;a\n", {}, "row 4.*decimal mark"),
        ("time\n1\n5\n", {"end": 4}, "row 3.*after the end"),
        ("time\n1\n5\n", {"start": 2}, "row 2.*before the start"),
        ("time,k\n1,0\n2,-1\n", {"mark": "k"}, "row 3.*'-1' is not a type"),
        ("time,k\n1,0.5\n", {"mark": "k"}, "row 2.*'0.5' is not a type"),
        ("time,k\n1,0\n2,NA\n", {"mark": "k"}, "row 3.*missing"),
        ("time,k\n1,buy\n2,Buy\n3,buy\n", {"mark": "k"}, "row 3.*another spelling of 'buy'"),
        ("time,k\n1,a\n2,b\n", {"mark": "k", "type_names": ["a"]}, "row 3.*type_names"),
        ("time,m\n1,\n", {"magnitude": "m"}, "row 2, column 'm'.*missing"),
        ("time,age\n1,NA\n", {"covariates": ["age"]}, "row 2, column 'age'.*missing"),
        ("time,age\n1,3\n2,4\n", {"covariates": ["age"]}, "row 3.*constant"),
        ("time,magnitude\n1,3\n", {"magnitude": "magnitud"}, "Did you mean 'magnitude'"),
        ("Title\n\nx,times\na,1\n", {}, "Did you mean 'times'"),
        ("time,t_end\n1,3\n", {"end": "tend"}, "Did you mean 't_end'"),
        ("time,time\n1,3\n", {}, "2 columns named"),
        ("time,id\n1,a\n2,b\n", {"sequence": "id"}, "end="),
        ("time,id\n1,a\n2,\n", {"sequence": "id", "end": 3}, "row 3.*missing"),
        ("time\n", {}, "nothing to score"),
        ("", {}, "empty"),
        ('{"time": 1}\n\n{"x": 2}\n', {}, "row 3.*missing"),
        ('{"time": 1}\n{"time": \n', {}, "row 2.*JSON"),
        (gzip.compress(b"time\n1\n2\n")[:-6], {}, "cut short"),
    ],
)
def test_bad_files_are_refused_by_row(write, text, options, message):
    with pytest.raises(tpp.DataError, match=message):
        tpp.read_events(write(text), time="time", **options)


@pytest.mark.parametrize(
    ("subjects", "options", "message"),
    [
        (SUBJECTS[:2], {}, "row 1, column 'id': '2' has no row in subjects"),
        (SUBJECTS.assign(id=[2, 10, 2]), {}, "row 2.*listed twice"),
        (SUBJECTS, {"end": "last_event"}, "Sequence 5 has no event"),
        (SUBJECTS.assign(exit=[4, 6, 8]), {"end": "exit"}, "after the end of sequence 10"),
        (SUBJECTS.assign(entry=[11, 0, 0]), {"start": "entry"}, "Sequence 5 ends before it starts"),
        (SUBJECTS, {"covariates": ["outcome"]}, "row 1, column 'outcome'.*missing"),
        (SUBJECTS.assign(arm=["x", "NA", "y"]), {"covariates": ["arm"]}, r"missing=\[\]"),
        (SUBJECTS.assign(age=["50", "?", "7"]), {"covariates": ["age"]}, "row 1.*not a number"),
    ],
)
def test_bad_subjects_are_refused(subjects, options, message):
    with pytest.raises(tpp.DataError, match=message):
        read(subjects=subjects, **options)


def test_float32_times_that_cannot_be_told_apart():
    times = (1.7e9 + np.arange(0, 600, 7.0)).astype(np.float32)
    with pytest.raises(tpp.DataError, match=r"column 'time'.*float32"):
        tpp.read_events({"time": times}, time="time", start=1.7e9)


def test_an_identifier_given_as_the_mark():
    with pytest.raises(tpp.LimitError, match=r"40,000 types in column 'kind'.*sequence="):
        marks([f"user{k}" for k in range(40_000)])


def test_size_is_limited_after_decompression(write, monkeypatch):
    monkeypatch.setattr(tpp.limits, "MAX_TABLE_BYTES", 20_000)
    frame = pd.DataFrame({"time": np.zeros(20_000)})
    for packed in (gzip.compress(frame.to_csv(index=False).encode()), frame.to_parquet()):
        assert len(packed) < 20_000
        with pytest.raises(tpp.LimitError, match="MAX_TABLE_BYTES"):
            tpp.read_events(write(packed), time="time")

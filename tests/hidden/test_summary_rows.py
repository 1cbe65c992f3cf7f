"""A spreadsheet's "Total" row is neither an event, nor a sequence, nor a type."""

import pandas as pd
import pytest

import bayestpp as tpp

ROWS = "id,t,kind\na,1,x\na,2,y\nb,3,x\n"


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("Total,6,", {}),
        (",6,Grand total:", {"mark": "kind"}),
        ("TOTAL,6,", {"sequence": "id", "end": "latest"}),
        ("Mean,2,", {"mark": "id"}),
    ],
)
def test_in_a_file_of_events(tmp_path, row, options):
    (tmp_path / "events.csv").write_text(ROWS + row)
    with pytest.raises(ValueError, match=r"row 5.*summary row"):
        tpp.read_events(tmp_path / "events.csv", time="t", **options)


def test_in_an_index_a_wide_table_or_the_subjects():
    frame = pd.DataFrame({"a": [1, 2], "b": [2, 3]})
    frame.loc["Total"] = frame.sum()
    events, subjects = {"id": ["a"], "t": [1]}, {"id": ["Total", "a"]}
    for call in (
        lambda: tpp.read_events(frame, time="a"),
        lambda: tpp.read_scores(frame.reset_index(), scores=["a", "b"]),
        lambda: tpp.read_events(events, time="t", sequence="id", subjects=subjects, start=0, end=2),
    ):
        with pytest.raises(ValueError, match="summary row"):
            call()


def test_a_type_or_a_customer_of_that_name_is_data():
    eclipses = {"kind": ["partial", "partial", "total"], "t": [1, 2, 3]}
    data = tpp.read_events(eclipses, time="t", mark="kind", type_names=["partial", "total"])
    assert data.types.tolist() == [0, 0, 1]
    orders = {"note": [pd.NA, "sum", "sum"], "id": ["Shell", "Total", "Total"], "t": [1, 2, 3]}
    assert tpp.read_events(orders, time="t", sequence="id", end=4).ids.tolist() == [
        "Shell",
        "Total",
    ]

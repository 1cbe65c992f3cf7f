"""Step data from arrays and from tables."""

import numpy as np
import pytest

import bayestpp as tpp

LONG = """\
id,week,sleep,mood,outcome
b,0,3,2,
a,2,0,,well
a,0,2,3,
c,1,NA,1,ill
b,1,-1,2,
"""
SCORES = [[[2, 3], [-1, -1], [0, -1]], [[3, 2], [-1, 2]], [[-1, -1], [-1, 1], [-1, -1]]]
COLUMNS = {"sequence": "id", "step": "week", "scores": ["sleep", "mood"], "label": "outcome"}


def lists(data):
    return [x.tolist() for x in data.scores]


def read(tmp_path, text, **options):
    (tmp_path / "scores.csv").write_text(text)
    return tpp.read_scores(tmp_path / "scores.csv", **(COLUMNS | options))


def test_arrays_come_back_as_they_went_in():
    data = tpp.StepData([[1, np.nan, 2.0], np.array([0], np.uint8), [None, 3]], [1.0, np.nan, -1])
    assert lists(data) == [[1, -1, 2], [0], [-1, 3]] and data.labels.tolist() == [1, None, None]
    assert lists(data[-1]) == [[-1, 3]] and [len(x) for x in data] == [1, 1, 1]
    assert lists(data.first(2)) == [[1, -1], [0], [-1, 3]] and data.first(2).labels[0] is None
    assert data.first(3).labels[0] == 1
    assert lists(tpp.StepData(SCORES).totals()) == [[5, -1, -1], [5, -1], [-1, -1, -1]]


@pytest.mark.parametrize(
    "text", [LONG, "Trial 7\n\n" + LONG.replace(",", ";").replace("w", "W", 1)]
)
def test_a_long_table(tmp_path, text):
    """The labelled dropout, c, runs to the last step; the unlabelled b has only got to step 1."""
    data = read(tmp_path, text)
    assert lists(data) == SCORES and data.labels.tolist() == ["well", None, "ill"]
    assert data.ids.tolist() == ["a", "b", "c"] and data.item_names == ("sleep", "mood")
    assert read(tmp_path, text, last_step="own").lengths.tolist() == [3, 2, 2]
    assert read(tmp_path, text, first_step=-1, last_step=4).lengths.tolist() == [6, 6, 6]


def test_a_row_per_answer_and_a_row_per_person():
    answers = {"id": [7, 7, 7], "week": [1, 3, 1], "q": ["x", "x", "y"], "score": [2, 0, 3]}
    long = tpp.read_scores(
        answers, sequence="id", step="week", item="q", scores="score", first_step=1
    )
    row = {"x1": [2], "x3": [0], "y1": [3], "y3": [None], "ok": [1]}
    wide = tpp.read_scores(
        row, scores={"x": ["x1", None, "x3"], "y": ["y1", None, "y3"]}, label="ok"
    )
    assert lists(long) == lists(wide) == SCORES[:1] and wide.labels.tolist() == [1]
    assert lists(tpp.read_scores(row, scores=["x1", "x3"])) == [[2, 0]]


@pytest.mark.parametrize(
    ("row", "options", "message"),
    [
        ("a,0,1,1,", {}, "row 7, column 'week'.*twice"),
        ("a,1.5,1,1,", {}, "row 7.*whole step"),
        ("a,-1,1,1,", {}, "row 7.*first_step"),
        ("a,1,2.5,1,", {}, "row 7, column 'sleep'.*not a score"),
        ("a,1,-99,1,", {}, "missing="),
        ("a,1,1,1,ill", {}, "row 7.*one label"),
        ("a,1,1,9,", {"num_symbols": 4}, "Sequence a, step 1, item mood"),
        ("a,20240101000,1,1,", {}, "first_step"),
        ("Total,4,5,8,", {}, "row 7.*summary row"),
        ("", {"step": None}, "give step="),
    ],
)
def test_a_bad_cell_is_named(tmp_path, row, options, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, LONG + row, **options)


def test_the_published_trials(reference_data):
    folder, columns = reference_data / "symptoms", {"sequence": "id", "step": "week"}
    nimh = tpp.read_scores(folder / "nimh_schizophrenia.csv", scores="imps79o", **columns)
    assert (len(nimh), len(nimh.times)) == (437, 1603)
    drug = tpp.read_scores(
        folder / "antidepressant_dia.csv", scores="hamd17", label="response", **columns
    )
    assert [drug.labels.tolist().count(x) for x in (1, 0, None)] == [49, 80, 43]
    assert len(drug.times) == 172 * 5 - 80


def test_masked_scores_are_missing():
    scores = np.ma.array([[1, 2, 3], [4, 5, 6]], mask=[[0, 1, 0], [0, 0, 1]])
    assert lists(tpp.StepData(scores)) == [[1, -1, 3], [4, 5, -1]]


def test_an_unknown_label_among_text(tmp_path):
    assert tpp.StepData([[1]] * 3, np.array(["well", -1, ""])).labels.tolist() == [
        "well",
        None,
        None,
    ]
    data = read(tmp_path, LONG + "b,2,0,0,-1\nc,0,1,1,-1")
    assert data.labels.tolist() == ["well", None, "ill"]


def test_steps_before_the_first_row_are_missed_only_if_asked():
    visits = {"id": [1, 1], "week": [1, 2], "phq": [9, 4]}
    columns = {"sequence": "id", "step": "week", "scores": "phq"}
    with pytest.raises(ValueError, match=r"starts at 1.*first_step=1"):
        tpp.read_scores(visits, **columns)
    assert lists(tpp.read_scores(visits, **columns, first_step=1)) == [[9, 4]]
    assert lists(tpp.read_scores(visits, **columns, first_step=0)) == [[-1, 9, 4]]


def test_nested_columns_are_explained():
    with pytest.raises(ValueError, match="wide table of several items"):
        tpp.read_scores({"a": [1], "b": [2]}, scores=[["a", "b"], None])

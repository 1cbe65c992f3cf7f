"""However a table is saved, it gives the same data set."""

import bz2
import gzip
import io
import json
import subprocess
import sys
from datetime import datetime

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest

import bayestpp as tpp

FRAME = pd.DataFrame(
    {
        "id": ["010", "007", "007", "010"],
        "time": pd.to_datetime(
            ["2024-01-15 12:00", "2024-01-14 06:00", "2024-01-13 00:00", "2024-01-16 18:00"]
        ),
        "kind": ["NA", "café", "NA", "thé, vert"],
        "size": [1.5, 2.25, 1250.5, 3.0],
    }
)
CSV = FRAME.to_csv(index=False)
SEMICOLONS = FRAME.to_csv(index=False, sep=";", decimal=",")
HEADER, *ROWS = CSV.splitlines()
RECORDS = FRAME.astype({"time": str}).to_dict("records")


def check(source, **options):
    names = {"time": "time", "mark": "kind", "sequence": "id", "magnitude": "size"}
    data = tpp.read_events(source, **names, end="latest", **options)
    assert data.ids.tolist() == ["007", "010"]
    assert data.times.tolist() == [0, 1.25, 2.5, 3.75]
    assert data.offsets.tolist() == [0, 2, 4]
    assert data.type_names == ("NA", "café", "thé, vert")
    assert data.types.tolist() == [0, 1, 0, 2]
    assert data.magnitudes.tolist() == [1250.5, 2.25, 1.5, 3]
    assert data.T_obs.tolist() == [3.75, 3.75]
    assert data.clock.origin == 1705104000


FILES = {
    "plain": CSV,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "pipes": FRAME.to_csv(index=False, sep="|"),
    "semicolons": SEMICOLONS,
    "thousands": SEMICOLONS.replace("1250,5", "1.250,5"),
    "quoted": FRAME.to_csv(index=False, quoting=1),
    "index": FRAME.to_csv(),
    "bom": CSV.encode("utf-8-sig"),
    "utf-16": CSV.encode("utf-16"),
    "utf-16 with no mark": CSV.encode("utf-16-le"),
    "windows-1252": CSV.encode("cp1252"),
    "decomposed accents": CSV.replace("é", "e\u0301"),
    "crlf": CSV.replace("\n", "\r\n"),
    "cr": CSV.replace("\n", "\r"),
    "blank rows": "\n".join(["", HEADER, "", ROWS[0], ",,,", "  ", *ROWS[1:], "", ""]),
    "title": "Events by time, kind and id\nExported 2024-02-01\n\n" + CSV,
    "title and semicolons": "Orders, January\n\n" + SEMICOLONS,
    "loose header": CSV.replace(HEADER, " ID ,Time, KIND,size "),
    "reversed": "\n".join([HEADER, *ROWS[::-1]]),
    "gzip": gzip.compress(CSV.encode()),
    "bzip2": bz2.compress(CSV.encode()),
    "json lines": "\n".join(map(json.dumps, RECORDS)) + "\n\n",
    "json": json.dumps(RECORDS, indent=1),
    "parquet": FRAME.to_parquet(),
    "parquet with an index": FRAME.set_index("time").to_parquet(),
}


@pytest.mark.parametrize("name", FILES)
def test_files(write, name):
    check(write(FILES[name]))


@pytest.mark.parametrize(
    "source",
    [
        FRAME,
        FRAME.set_index("time"),
        FRAME.astype({"kind": "category", "id": object, "size": "Float64"}),
        FRAME.convert_dtypes(dtype_backend="pyarrow"),
        FRAME.astype(object),
        FRAME.to_dict("list"),
        pl.from_pandas(FRAME),
        pl.from_pandas(FRAME).lazy(),
        io.StringIO(CSV),
        io.BytesIO(FILES["gzip"]),
    ],
)
def test_frames_and_open_files(source):
    check(source)


def test_a_frame_is_left_as_it_was():
    frame = pd.DataFrame({"size": [2.0, 1.0]}, index=pd.Index([1.0, 2.0], name="time"))
    data = tpp.read_events(frame, time="time", magnitude="size")
    frame.iloc[0, 0] = 9
    assert list(frame.columns) == ["size"] and data.magnitudes.tolist() == [2, 1]


def test_workbooks(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "orders.xlsx"
    book.active.append(["Notes on this export"])
    sheet = book.create_sheet("January")
    for row in [[], ["Orders"], list(FRAME), *FRAME.to_numpy().tolist()]:
        sheet.append(row)
    book.save(path)
    check(path)
    book.copy_worksheet(sheet).append(["007", datetime(2024, 1, 20), "NA", None])
    book.save(path)
    with pytest.raises(tpp.DataError, match="choose one with sheet="):
        check(path)
    check(path, sheet="January")
    with pytest.raises(tpp.DataError, match="row 8, column 'size'"):
        check(path, sheet=2)


@pytest.mark.parametrize("unused", [False, True])
def test_parquet_whose_text_repeats(tmp_path, unused):
    import pyarrow.parquet

    rows = np.arange(3000)
    frame = pd.DataFrame({"who": rows // 1000, "age": rows // 1000 + 40}).astype(str)
    frame = frame.assign(time=rows + 1.0, kind=np.where(rows < 2000, "view", "buy"))
    frame["ill"] = frame["who"].map({"0": "yes", "1": "no"})
    stored = frame.astype({"kind": pd.CategoricalDtype(["view", "buy", "x"])}) if unused else frame
    table, path = pyarrow.Table.from_pandas(stored), tmp_path / "events.parquet"
    pyarrow.parquet.write_table(table, path, row_group_size=1500, store_schema=False)
    columns = {"mark": "kind", "sequence": "who", "covariates": "age", "label": "ill"}
    data = tpp.read_events(path, time="time", end="latest", **columns)
    assert (data.type_names, list(data.labels)) == (("buy", "view"), ["yes", "no", None])
    assert list(data.covariates["age"]) == [40, 41, 42]
    assert np.array_equal(data.types, rows < 2000)


def test_opendocument(tmp_path):
    pytest.importorskip("odf")
    FRAME.to_excel(path := tmp_path / "orders.ods", index=False, startrow=2, engine="odf")
    check(path)


def test_excel_97(tmp_path):
    xlwt = pytest.importorskip("xlwt")
    book, dated = xlwt.Workbook(), xlwt.easyxf(num_format_str="DD/MM/YYYY hh:mm")
    sheet = book.add_sheet("January")
    for r, row in enumerate([["Orders"], list(FRAME), *FRAME.to_numpy().tolist()]):
        for c, cell in enumerate(row):
            sheet.write(r, c, cell, *[dated] * isinstance(cell, datetime))
    book.save(path := tmp_path / "orders.xls")
    check(path)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16-be"])
@pytest.mark.parametrize("padding", range(8))
def test_accents_far_down_a_file(write, encoding, padding):
    rows = "1,tea\n" * 20_000 + "2,café\n" + "\n" * padding + "2,café\n" * 20_000
    path = write("time,kind\n" + rows, encoding=encoding)
    assert tpp.read_events(path, time="time", mark="kind").type_names == ("café", "tea")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_one_accent_in_the_last_bytes(write, encoding):
    path = write("time,kind\n" + "1,tea\n" * 1000 + "2,café", encoding=encoding)
    assert tpp.read_events(path, time="time", mark="kind").type_names == ("café", "tea")


@pytest.mark.parametrize("name", ["€5", "地震", "Ölpreis", "удар", "✅"])
def test_other_scripts(write, name):
    data = tpp.read_events(write(f"time,kind\n1,{name}\n"), time="time", mark="kind")
    assert data.type_names == (name,)


@pytest.mark.parametrize(
    ("text", "options", "times"),
    [
        ("time\n1,5\n2,25\n", {}, [1.5, 2.25]),
        ("time,x\n1.234,a\n", {}, [1.234]),
        ("time;x\n1,234;a\n0,500;a\n", {}, [0.5, 1.234]),
        ("time;x\n1,234;a\n", {"decimal": ","}, [1.234]),
        ("time;x\n1.234;a\n", {"decimal": ","}, [1234]),
        ('time,x\n"1,234.5",a\n−2,b\n', {}, [-2, 1234.5]),
        ("x, time\na, 1e3\nb, +2\n", {}, [2, 1000]),
        ("time x\n1 a\n", {"separator": " "}, [1]),
    ],
)
def test_numbers(write, text, options, times):
    assert tpp.read_events(write(text), time="time", **options).times.tolist() == times


def test_read_table_gives_columns_by_loose_name(write):
    table = tpp.read_table(write("Scores\nPatient ID;Week 1\n007;3\n\n8;NA\n"), ["patient_id"])
    assert table.frame.index.tolist() == [3, 5]
    assert table["patient_id"].text().tolist() == ["007", "8"]
    np.testing.assert_array_equal(table["week 1"].numbers(allow_missing=True), [3, np.nan])
    assert "WEEK_1" in table and "week 2" not in table


def test_read_table_finds_the_header_with_no_names_given(write):
    table = tpp.read_table(write("Title\n" + FRAME.to_csv()))
    assert table.header == ["", *FRAME] and len(table) == 4


def test_tick():
    one = tpp.read_tick([np.array([0.5, 2.0]), np.array([1.0]), np.array([])], end=4)
    assert (one.times.tolist(), one.types.tolist(), one.D) == ([0.5, 1, 2], [0, 1, 0], 3)
    assert one.token_roles.has_origin
    several = [[[1.0], [0.5]], [[], []], [[3.0], []]]
    data = tpp.read_tick(several, end=[2, 5, 4])
    assert data.offsets.tolist() == [0, 2, 2, 3] and data.T_obs.tolist() == [2, 5, 4]
    with pytest.raises(tpp.DataError, match="end="):
        tpp.read_tick(several)
    with pytest.raises(tpp.DataError, match="Realisation 1, type 0"):
        tpp.read_tick([[[1.0]], [[np.nan]]], end=2)


def test_easytpp(write):
    rows = [
        {"dim_process": 3, "seq_idx": 4, "time_since_start": [0, 1.5], "type_event": [1, 0]},
        {"dim_process": 3, "seq_idx": 9, "time_since_start": [], "type_event": []},
    ]
    for text in (json.dumps(rows), "\n".join(map(json.dumps, rows))):
        data = tpp.read_easytpp(write(text))
        assert (data.D, data.ids.tolist(), data.T_obs.tolist()) == (3, [4, 9], [1.5, 0])
        assert data.types.tolist() == [1, 0] and not data.token_roles.has_origin


def test_reading_does_not_import_torch():
    code = "import sys, bayestpp; bayestpp.datasets.ridgecrest(); print('torch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"

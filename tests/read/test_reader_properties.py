"""Random tables are read back exactly, and random damage never crashes a reader."""

import csv
import gzip
import io
import json
import random
from contextlib import suppress

import pandas as pd
import pytest

import bayestpp as tpp

NAMES = {"time": "time", "mark": "kind", "sequence": "id", "magnitude": "size"}
KINDS = ["a", "b c", "x,y", "p;q", 'say "hi"', "it's", "a|b", "été", "two\nlines", "back\\"]
TITLES = ["", "", "Report\n", "Orders, 2024; all shops\n\n", "# time: UTC\n# kind: any\n"]


@pytest.mark.parametrize("rounds", [150, pytest.param(5000, marks=pytest.mark.slow)])
def test_any_dialect_and_row_order_give_the_sorted_rows(rounds):
    rng = random.Random(rounds)
    for _ in range(rounds):
        kinds, scale = rng.sample(KINDS, 2), rng.choice([0.25, 2**-30, 1e15])
        rows = [
            (rng.randrange(12), rng.randrange(4) * scale, rng.choice(kinds), rng.randrange(9) / 4)
            for _ in range(rng.choice([1, 2, 3, 30]))
        ]
        separator = rng.choice(",;\t|")
        mark = rng.choice(".,") if separator != "," else "."
        file = io.StringIO()
        file.write(rng.choice(TITLES))
        writer = csv.writer(file, delimiter=separator)
        writer.writerow(["id", "time", "kind", "size"])
        for row in rows:
            writer.writerow([str(c).replace(".", mark) for c in row])
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        data = tpp.read_events(io.BytesIO(file.getvalue().encode(encoding)), **NAMES, end="latest")
        names = [data.type_names[k] for k in data.types]
        read = zip(data.ids[data.sequence_index], data.times, names, data.magnitudes, strict=True)
        assert list(read) == sorted(rows), file.getvalue()


def test_times_closer_than_the_sort_key_resolves():
    times = [1e15, 3e-9, 1e-9, 2e-9, 0.0]
    assert tpp.read_events({"time": times}, time="time").times.tolist() == sorted(times)


def samples():
    frame = pd.DataFrame({"id": ["07", "8", "8"], "kind": ["a", "é", "a"], "size": [1.5, 2, 3]})
    for times in (
        [1.5, 2, 30],
        ["2024-01-02T03:04:05.678Z", "2024-10-27T02:30+01:00", "2024-11-01T00:00Z"],
        ["13/01/2024 10:00", "2.3.24", "5 Mar 2024 3:04 PM"],
    ):
        table = frame.assign(time=times, age=[3, 4, 4])
        text, book = table.to_csv(index=False), io.BytesIO()
        table.to_excel(book, index=False)
        yield from 3 * [text.encode(), table.to_json(orient="records", lines=True).encode()]
        yield from [text.encode("utf-16"), gzip.compress(text.encode(), mtime=0)]
        yield from [
            table.to_csv(sep=";", decimal=",").encode(),
            table.to_parquet(),
            book.getvalue(),
        ]
    row = {"dim_process": 2, "seq_idx": 0, "seq_len": 2, "time_since_start": [0, 1.5]}
    yield from 3 * [json.dumps([{**row, "type_event": [1, 0]}]).encode()]


PIECES = [
    *(bytes([byte]) for byte in b'\0\xff\r\n\t ",;.-+:/e09[]{}TZ'),
    *b"NaN inf 1e999 1e308 -1e308 99999999999999999999 null true [] {} \\ud800 \xd9\xa3".split(),
]
OPTIONS = [{}, {"timezone": "Europe/Berlin"}, {"time_format": "unix"}, {"mark": "age"}]
OPTIONS += [{"covariates": ["age"], "label": "age"}, {"start": "age"}, {"end": "2025-01-01"}]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("rounds", [400, pytest.param(20_000, marks=pytest.mark.slow)])
def test_damaged_files_are_read_or_refused(rounds):
    rng, files = random.Random(rounds), list(samples())
    for _ in range(rounds):
        data = bytearray(rng.choice(files))
        for _ in range(rng.choice([1, 1, 2, 5])):
            at = rng.randrange(len(data) + 1)
            piece = rng.choice([b"", rng.randbytes(1), rng.choice(PIECES), rng.choice(PIECES)])
            data[at : at + rng.choice([0, 1, len(piece), len(piece), 3, 20])] = piece
        options = {**NAMES, "end": "latest", **rng.choice(OPTIONS)}
        with suppress(tpp.DataError, tpp.LimitError):
            if b"seq_" in data:
                dataset = tpp.read_easytpp(io.BytesIO(data))
            else:
                dataset = tpp.read_events(io.BytesIO(data), **options)
            assert (dataset.times <= dataset.T_obs[dataset.sequence_index]).all()

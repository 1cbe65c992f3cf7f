import numpy as np
import pandas as pd
import pytest

import bayestpp as tpp


def test_ridgecrest():
    data = tpp.datasets.ridgecrest()
    assert (len(data.times), data.times[0], data.magnitudes[0]) == (830, 0, 7.1)
    assert data.T_start[0] == data.times[1] == pytest.approx(162.59 / 86400)
    assert data.clock.origin == pd.Timestamp("2019-07-06T03:19:53.040Z").timestamp()
    assert (data.clock.unit, data.magnitudes.min()) == ("days", 2.5)


def test_coal():
    data = tpp.datasets.coal()
    assert (len(data.times), data.clock.unit) == (191, "years")
    np.testing.assert_allclose(np.diff(data.times[:4]) * 365.25, [157, 123, 2], atol=1e-6)
    with pytest.raises(tpp.DataError, match="coal"):
        tpp.datasets.path("../README")


def test_raw_usgs_file(reference_data):
    folder = reference_data / "earthquakes"
    path = folder / "ridgecrest_2019_comcat_raw.csv"
    data = tpp.read_events(path, time="time", magnitude="mag", start="2019-07-04")
    tidy = pd.read_csv(folder / "ridgecrest_2019.csv")
    np.testing.assert_allclose(data.times, tidy["time"], atol=1e-8, rtol=0)
    np.testing.assert_array_equal(data.magnitudes, tidy["magnitude"])


def medical(folder, study, **options):
    events, subjects = (folder / "medical" / f"{study}_{k}.csv" for k in ("events", "subjects"))
    columns = {"time": "time", "mark": "type", "sequence": "id", "end": "t_end"}
    return tpp.read_events(events, subjects=subjects, start=0, **columns, **options)


def test_mgus2(reference_data):
    data = medical(reference_data, "mgus2", covariates=["age", "sex"], absorbing_types=["death"])
    assert (len(data), data.T_obs.sum(), data.type_names) == (1384, 132582, ("death", "pcm"))
    assert np.bincount(data.types).tolist() == [963, 115]
    with pytest.raises(tpp.DataError, match=r"mgus2_subjects.csv, row \d+, column 'hgb'"):
        medical(reference_data, "mgus2", covariates=["hgb"])


def test_cgd_gives_the_published_rates(reference_data):
    data = medical(reference_data, "cgd", covariates=["treat"])
    placebo = (data.covariates["treat"] == "placebo").to_numpy()
    counts = np.diff(data.offsets)
    rates = np.log([counts[arm].sum() / data.T_obs[arm].sum() for arm in (placebo, ~placebo)])
    np.testing.assert_allclose(rates, [-5.801471, -5.801471 - 1.052514], atol=2e-6)


def test_easytpp_layout_equals_the_table(reference_data):
    data = tpp.read_easytpp(reference_data / "easytpp" / "taxi_dev_first20.json")
    table = pd.read_csv(reference_data / "easytpp" / "taxi.csv.gz").query("split == 'dev'")
    whole = tpp.read_events(table, time="time", mark="type", sequence="seq_id", end="last_event")
    for name in ("times", "types", "offsets", "T_obs"):
        np.testing.assert_allclose(getattr(data, name), getattr(whole[:20], name))

import numpy as np
import pytest

import bayestpp as tpp
from bayestpp.data.grid import find_resolution, spread

HAWKES = tpp.Hawkes().at(mu=0.5, alpha=0.5, beta=2.0)


def rounded(data, step):
    return data.replace(times=np.minimum(np.round(data.times / step) * step, data.T_obs.max()))


def windows(times):
    return tpp.Hawkes(1).windows(tpp.MVEventData(times, sort=True))


def test_the_step_is_found_only_when_ties_come_from_rounding():
    times = HAWKES.sample(until=2000, seed=0).times
    assert find_resolution(windows(times)) == 0
    assert find_resolution(windows(np.round(times * 4) / 4 + 1.7e9)) == 0.25
    printed = (np.round(times * 6) / 6).round(4)
    assert find_resolution(windows([*printed, 3.0123])) == pytest.approx(1 / 6, rel=1e-5)
    assert find_resolution(windows(times.round(4))) == 0  # a grid, but ties are rare
    assert find_resolution(windows([*times.round(6), *times[::3].round(6)])) == 0  # real batches


def test_spreading_keeps_windows_roles_and_counts():
    roles = tpp.TokenRoles(absorbing_types=[1])
    sequences = [
        tpp.MVEventData([0, 0, 1, 1, 2, 2], [0, 0, 0, 0, 1, 0], T_obs=5),
        tpp.MVEventData([1, 2, 3, 3, 3], T_start=2),
    ]
    model = tpp.Hawkes(2, token_roles=roles)
    before = model.windows(sequences)
    after = model.windows(spread(before, 1.0))
    assert after.num_scored.tolist() == before.num_scored.tolist() == [4, 3]
    assert after.start.tolist() == [0.5, 2.5] and after.types[5] == 1
    assert (abs(after.times - before.times) <= 0.5).all()
    assert len(np.unique(after.times[after.scored])) == 7


@pytest.mark.parametrize(
    ("process", "step"),
    [(HAWKES, 0.5), (tpp.Renewal(law="gamma").at(shape=2.0, scale=0.5), 1.0)],
    ids=["hawkes", "renewal"],
)
def test_a_default_fit_undoes_the_rounding(process, step):
    exact = process.sample(until=6000, seed=1)
    model, coarse = process.model, rounded(exact, step)
    expected = tpp.fit(model, exact, method="map").samples
    posterior = tpp.fit(model, coarse, draws=400, seed=0)
    assert posterior.resolution == step and f"rounded to {step:g}" in repr(posterior.summary())
    for name, value in expected.items():
        draws = posterior.samples[name]  # the two fits differ by what the rounding destroyed
        assert (abs(draws.mean(0) - value[0]) < 2 * draws.std(0)).all()
        assert (draws.std(0) < 0.06 * value[0]).all()
    naive = tpp.fit(model, coarse, method="map", resolution=0).samples
    assert any(abs(naive[name] / value - 1).max() > 0.2 for name, value in expected.items())


def test_row_order_changes_nothing_and_the_step_is_saved(tmp_path):
    process = tpp.Hawkes().at(mu=[0.3, 0.3], alpha=[[0.1, 0.4], [0.4, 0.1]], beta=2.0)
    data = rounded(process.sample(until=200, seed=0), 0.1)
    other = data.replace(types=data.types[np.lexsort((-data.types, data.times))])
    first, second = (tpp.fit(tpp.Hawkes(), x, method="map", seed=0) for x in (data, other))
    assert np.array_equal(first.samples["alpha"], second.samples["alpha"])
    first.save(tmp_path / "fit.nc")
    assert tpp.load(tmp_path / "fit.nc").resolution == 0.1
    assert not any("rounded" in note for note in tpp.fit(tpp.Poisson(), data, method="map").notes)


@pytest.mark.parametrize("recorded", ["dates", "dates to the latest", "no start", "down", "up"])
def test_short_windows_of_whole_days(recorded):
    process = tpp.Hawkes().at(mu=0.5, alpha=0.5, beta=[0.5] * 2000)
    exact = process.sample(until=7, seed=0)
    if recorded in ("down", "up"):
        coarse = exact.replace(times=(np.floor if recorded == "down" else np.ceil)(exact.times))
    else:
        days = np.datetime64("2024-01-01") + exact.times.astype(int)
        coarse = tpp.read_events(
            {"day": days.astype(str), "id": exact.sequence_index},
            time="day",
            sequence="id",
            subjects=None if recorded == "no start" else {"id": exact.ids},
            start=None if recorded == "no start" else "2024-01-01",
            end="latest" if "latest" in recorded else "2024-01-08",
        )
    result = tpp.fit(tpp.Hawkes(), coarse, method="map").samples
    assert abs(result["alpha"] - 0.5) < 0.08 and abs(result["beta"] - 0.5) < 0.12

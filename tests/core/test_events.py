import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose

import bayestpp as tpp
from bayestpp.data.clock import Clock

E = tpp.MVEventData


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: E([1.0, np.nan]), r"time_points\[1\] is nan"),
        (lambda: E([1.0, np.inf]), "finite"),
        (lambda: E([2.0, 1.0]), "sort=True"),
        (lambda: E([1.0, 2.0], [0, -1]), r"event_types\[1\] is -1"),
        (lambda: E([1.0, 2.0], [0, 0.5]), "whole numbers"),
        (lambda: E([1.0, 2.0], [0]), "2 times but 1"),
        (lambda: E([1.0, 2.0], T_obs=1.5), "after the window's end"),
        (lambda: E([1.0], T_obs=2, T_start=3), "T_start"),
        (lambda: E([]), "T_obs"),
        (lambda: E([1.0], magnitudes=[np.nan]), "magnitudes"),
        (lambda: E(np.float32(1.7e9) + np.arange(50, dtype=np.float32) * 60), "float32"),
        (lambda: tpp.EventDataset([]), "at least one"),
        (lambda: tpp.EventDataset([E([1.0], [2])], D=2), "D=2"),
        (lambda: tpp.EventDataset([E([1.0], [39_999])]), "identifier"),
        (lambda: tpp.EventDataset([E([1.0])], type_names=["a"], context_types=["b"]), "'b'"),
        (lambda: tpp.Poisson().bind(E([], T_obs=1)), "origin"),
        (lambda: tpp.Poisson().bind(np.arange(3.0)), "MVEventData"),
    ],
)
def test_bad_input_is_named(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_sorting_carries_types_and_magnitudes_and_inputs_are_copied():
    times = np.array([3.0, 1.0, 2.0])
    sequence = E(times, torch.tensor([0, 1, 2]), magnitudes=[5, 6, 7], sort=True)
    times[:] = 0
    assert sequence.time_points.tolist() == [1, 2, 3] and sequence.T_obs == 3
    assert sequence.event_types.tolist() == [1, 2, 0] and sequence.magnitudes.tolist() == [6, 7, 5]


def test_roles_come_from_the_class_then_keywords_and_the_model_wins():
    class Visits(tpp.EventDataset):
        default_token_roles = tpp.TokenRoles(has_origin=True, context_types=[0], ignored_types=[1])

    data = Visits([E([1.0, 2.0, 3.0], [0, 1, 2])], type_names="abc", context_types=["c"])
    assert data.token_roles == tpp.TokenRoles(True, (2,), (1,))
    assert tpp.Hawkes().bind(data).predictable_mask.tolist() == [True, True, False]
    assert tpp.Hawkes(3).num_scored_events(data).item() == 2
    assert tpp.Hawkes(token_roles=tpp.TokenRoles(True)).bind(data).num_scored_events(data) == 3


def test_new_data_are_matched_by_name_and_unit():
    train = tpp.EventDataset([E([0.0, 1.0, 3.0], [0, 1, 1])], type_names=["a", "b"])
    process = tpp.Poisson().bind(train.replace(clock=Clock("days"))).at(mu=[1.0, 2.0])
    hours = tpp.EventDataset([E([0.0, 12.0], T_obs=48)], type_names=["b"]).replace(clock=Clock("h"))
    for data in (hours, hours[0], list(hours)):
        assert_allclose(process.likelihood(data), [np.log(2) - 3 * 2])
    with pytest.raises(ValueError, match="Unknown event type 'z'"):
        process.likelihood(tpp.EventDataset([E([1.0])], type_names=["z"]))


def test_windows_of_empty_and_late_sequences():
    process = tpp.Poisson(token_roles=tpp.TokenRoles(has_origin=True)).at(mu=[0.3])
    data = [E([], T_obs=10), E([104.0], T_start=100, T_obs=110), E([0.0], T_obs=1)]
    assert_allclose(process.likelihood(data), [-3, np.log(0.3) - 3, np.log(0.3) - 0.3])


def test_nothing_follows_an_absorbing_event():
    roles = tpp.TokenRoles(absorbing_types=["death"])
    data = tpp.EventDataset([E([1.0, 2.0], [1, 0])], type_names=["a", "death"], token_roles=roles)
    with pytest.raises(ValueError, match="absorbing"):
        tpp.Poisson().bind(data)


def test_durations():
    days = Clock("D")
    waits = ["1D", "12h", "90min", "2 weeks", "1 day 6 hours", np.timedelta64(3, "h"), 2]
    assert_allclose(days.durations(waits), [1, 0.5, 0.0625, 14, 1.25, 0.125, 2])
    for clock, wait in [(days, "soon"), (days, "3M"), (Clock(), "1D")]:
        with pytest.raises(ValueError, match="duration"):
            clock.durations(wait)


@pytest.mark.parametrize(
    ("seen", "names", "types"),
    [("12", ("0", "1", "2"), [1, 2]), ("ab", ("a", "b", "unseen 2"), [0, 1])],
)
def test_a_model_may_have_more_types_than_its_data(seen, names, types):
    data = tpp.EventDataset([E([1.0, 2.0], [0, 1])], type_names=list(seen))
    model = tpp.Poisson(3).bind(data)
    assert model.type_names == names and model.windows(data).types.tolist() == types


def test_a_month_is_never_a_minute_and_a_date_is_no_wait():
    days = Clock("days")
    assert_allclose(days.durations(["PT1M", "1mo"]), [1 / 1440, 30.4375])
    assert_allclose(days.durations(np.timedelta64(1, "Y")), 365.25)
    for wait in ("3m", "P1M", "P1M2D", np.array(["2024-01-01"], dtype="M8[ns]")):
        with pytest.raises(ValueError, match="duration"):
            days.durations(wait)


def test_hand_built_types_are_indices_and_a_tables_are_codes():
    train = tpp.read_events({"t": [0, 1, 2], "k": [1, 2, 3]}, time="t", mark="k")
    model = tpp.Poisson().bind(train)
    assert model.windows(E([1.0, 2.0], [0, 1])).types.tolist() == [0, 1]
    assert model.windows(tpp.read_events({"t": [1], "k": [2]}, time="t", mark="k")).types == [1]
    with pytest.raises(ValueError, match="mark="):
        model.windows(tpp.read_events({"t": [1]}, time="t"))


def test_naming_a_role_keeps_a_tables_start():
    data = tpp.read_events({"t": [101, 105], "k": ["a", "b"]}, time="t", mark="k", start=0, end=110)
    for stated, expected in [({}, -110), ({"has_origin": False}, -9)]:
        model = tpp.Poisson(token_roles=tpp.TokenRoles(context_types=["a"], **stated))
        assert model.at(mu=[1, 1]).likelihood(data).item() == expected


def test_roles_survive_repacking():
    class Visits(tpp.EventDataset):
        default_token_roles = tpp.TokenRoles(context_types=[0])

    sequence, origin = E([1.0, 2.0], [0, 1]), tpp.TokenRoles(has_origin=True)
    data = tpp.EventDataset([sequence], token_roles=origin)
    assert Visits(data).token_roles == Visits(list(data)).token_roles == tpp.TokenRoles(True, [0])
    assert (
        tpp.EventDataset([data[0], tpp.EventDataset(data, ignored_types=[0])[0]]).token_roles
        == origin
    )
    with pytest.raises(ValueError, match="roles"):
        tpp.EventDataset([data[0], tpp.EventDataset([sequence])[0]])
    assert tpp.Poisson(2).windows(data.window(start=-5)).start == 0


def test_float32_events_meet_their_bounds():
    times = np.float32([0.1, 0.2, 0.3])
    table = tpp.read_events({"t": times}, time="t", score_from=0.2, end=0.3)
    for data in (E(torch.tensor(times), T_start=0.2, T_obs=0.3), table):
        assert tpp.Poisson().num_scored_events(data) == 1


def test_tables_that_could_be_misread():
    old = tpp.read_events({"t": ["12/31/68", "01/01/69"]}, time="t", time_format="%m/%d/%y")
    assert old.times.tolist() == [0, 1]
    with pytest.raises(ValueError, match="begin or end with its year"):
        tpp.read_events({"t": ["24/01/15", "24/01/16"]}, time="t")
    with pytest.raises(ValueError, match="'NULL' is missing"):
        tpp.read_events({"t": [1, 2], "id": ["a", "NULL"]}, time="t", sequence="id", end=3)
    with pytest.raises(tpp.DataError, match="1678"):
        tpp.read_events({"t": ["1556-01-23", "2024-01-01T00:00:00.1234567"]}, time="t")
    assert tpp.read_events({"t": np.array([1], dtype="m8[h]")}, time="t", end="3D").T_obs == 3

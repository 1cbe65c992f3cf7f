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

"""Saved files keep everything, run nothing, and are refused clearly when they are wrong."""

import errno
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose, assert_equal
from torch.distributions import transforms

import bayestpp as tpp
from bayestpp.inference.arviz import import_arviz
from bayestpp.inference.codec import Encoder, decode
from bayestpp.models.priors import HalfStudentT
from tests.inference.support import forecasts, hawkes_data, tiny_fit

SAVED = sorted((Path(__file__).parent / "saved").glob("*.nc"))


@pytest.fixture(scope="module")
def posterior():
    table = pd.DataFrame(
        {
            "at": pd.to_datetime([f"2024-03-{day:02}T{day}:01:{day}.3" for day in range(10, 22)]),
            "kind": ["café", "NA", "mail"] * 4,
            "who": ["007"] * 7 + ["8"] * 5,
        }
    )
    data = tpp.read_events(
        table, time="at", mark="kind", sequence="who", end="2024-04-01", unit="weeks"
    )
    roles, priors = tpp.TokenRoles(context_types=["mail"]), {"beta": dist.Gamma(2.0, 0.5)}
    return tiny_fit(tpp.Hawkes(token_roles=roles, priors=priors), data, chains=2)


@pytest.fixture(scope="module")
def content(posterior, tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.nc"
    posterior.save(path)
    return path.read_bytes()


@pytest.fixture
def path(content, tmp_path):
    (tmp_path / "fit.nc").write_bytes(content)
    return tmp_path / "fit.nc"


def round_trip(value):
    encode = Encoder()
    return decode(json.loads(json.dumps(encode(value), allow_nan=False)), encode.buffer)


def edit_state(path, change):
    with h5py.File(path, "r+") as file:
        text = change(file["bayestpp/state"][()].tobytes().decode())
        del file["bayestpp/state"]
        file["bayestpp/state"] = np.frombuffer(text.encode(), np.uint8)


@pytest.mark.parametrize("kept", SAVED, ids=lambda path: path.stem)
def test_files_from_earlier_versions_give_the_same_forecasts(kept):
    expected = json.loads(kept.with_suffix(".json").read_text())
    actual = forecasts(tpp.load(kept))
    for name, values in expected.items():
        assert_allclose(actual[name], values, rtol=1e-5, atol=1e-9)


def test_a_file_keeps_priors_roles_units_data_and_notes(posterior, path):
    loaded = tpp.load(path)
    for name in ("token_roles", "clock", "type_names", "time_scale"):
        assert getattr(loaded.model, name) == getattr(posterior.model, name)
    assert loaded.model.priors["beta"].rate == 0.5
    assert_equal(loaded.data.fields(), posterior.data.fields())
    assert_equal(loaded.stats, posterior.stats)
    assert (loaded.notes, loaded.problems) == (posterior.notes, posterior.problems)
    assert loaded.forecast().cdf("3D").identical(posterior.forecast().cdf("3D"))


def test_arviz_opens_a_file(posterior, path):
    opened = import_arviz().from_netcdf(str(path))
    for group, name in [("posterior", "alpha"), ("log_likelihood", "events")]:
        assert opened[group][name].equals(posterior.idata[group][name])


@pytest.mark.parametrize(
    "prior",
    [
        HalfStudentT(3, torch.tensor(0.2)),
        dist.HalfCauchy(2.0),
        dist.Weibull(1.0, 2.0),
        dist.InverseGamma(3.0, 2.0),
        dist.Beta(2.0, 3.0),
        dist.Uniform(0.0, 1.0),
        dist.Chi2(3.0),
        dist.Pareto(1.0, 2.0),
        dist.Delta(torch.tensor(2.0)),
        dist.Dirichlet(torch.ones(3)),
        dist.LogNormal(0.0, 1.0).expand([2]).to_event(),
        dist.FoldedDistribution(dist.StudentT(3.0, 0.0, 1.0)).expand([2]),
        dist.MultivariateNormal(torch.zeros(2), precision_matrix=2 * torch.eye(2)),
        dist.Exponential(2.0).mask(False),
        dist.MixtureSameFamily(
            dist.Categorical(logits=torch.tensor([0.0, 1.0])),
            dist.Gamma(torch.tensor([1.0, 5.0]), 2.0),
        ),
        dist.TransformedDistribution(
            dist.Beta(2.0, 2.0),
            [transforms.SigmoidTransform().inv, transforms.AffineTransform(1.0, 3.0)],
        ),
    ],
    ids=lambda prior: type(prior).__name__,
)
def test_distributions_survive(prior):
    restored = round_trip(prior)
    with torch.random.fork_rng():
        x = prior.sample((5,))
    assert type(restored) is type(prior)
    assert_allclose(restored.log_prob(x), prior.log_prob(x), rtol=1e-6)


def test_containers_arrays_and_tables_survive():
    value = {
        (1, "a"): [slice(-1, None), (), np.inf, None, True, np.float32(0.5), 2**70],
        "arrays": (
            np.array(["é", ""]),
            np.zeros((0, 3)),
            np.eye(3)[::2].T,
            np.array([None, 1, "x"]),
        ),
        "dates": [np.array(["2024-01-01"], "M8[D]"), pd.Timestamp("2024-01-01T00:00+02:00")],
    }
    assert_equal(round_trip(value), value)
    weights = torch.arange(6.0).reshape(2, 3).T
    assert torch.equal(round_trip(weights), weights) and round_trip(weights).dtype == torch.float32
    table = pd.DataFrame(
        {"arm": pd.Categorical(["b", "a"], ["b", "a"]), "sex": ["f", "m"], 0: [1.5, 2]}
    )
    pd.testing.assert_frame_equal(round_trip(table), table)


def test_a_users_own_part_loads_only_where_it_is_defined(tmp_path):
    @dataclass(frozen=True)
    class Annotated(tpp.Exponential):
        weights: dict = field(default_factory=dict)

    model = tpp.Hawkes(kernel=Annotated(weights={"w": torch.ones(2)}))
    tiny_fit(model, hawkes_data()).save(tmp_path / "own.nc")
    kernel = tpp.load(tmp_path / "own.nc").model.kernel
    assert type(kernel) is Annotated and kernel.weights["w"].tolist() == [1, 1]
    edit_state(tmp_path / "own.nc", lambda text: text.replace("Annotated", "Absent"))
    with pytest.raises(tpp.DataError, match=r"'Absent'.*define or import it first"):
        tpp.load(tmp_path / "own.nc")


def test_a_part_that_holds_code_is_refused_before_anything_is_written(tmp_path):
    @dataclass(frozen=True)
    class Coded(tpp.Exponential):
        shape: object = abs

    with pytest.raises(tpp.ModelError, match="hold no code"):
        tiny_fit(tpp.Hawkes(kernel=Coded()), hawkes_data()).save(tmp_path / "own.nc")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["Path", "this.s", "Posterior"])
def test_a_file_cannot_name_other_classes_or_modules(path, name):
    edit_state(path, lambda text: text.replace('"Hawkes"', json.dumps(name)))
    with pytest.raises(tpp.DataError, match="unknown here"):
        tpp.load(path)
    assert "this" not in sys.modules


def test_truncated_damaged_foreign_and_newer_files_are_refused(path, content):
    with h5py.File(path, "r+") as file:
        file.attrs["bayestpp_format_version"] = 99
    newer = path.read_bytes()
    with h5py.File(path, "w") as file:
        file["x"] = [1.0]
    flipped = content.replace(b"Hawkes", b"Hawkez")
    for wrong, words in [
        (newer, "version 99, which is newer"),
        (path.read_bytes(), "not written by Posterior.save"),
        (b"time,mark\n1,2\n", "not a netCDF"),
        (b"", "not a netCDF"),
        (flipped, "checksum"),
        *((content[: int(len(content) * share)], "truncated") for share in (0.001, 0.5, 0.99)),
    ]:
        path.write_bytes(wrong)
        with pytest.raises(tpp.DataError, match=words):
            tpp.load(path)


def leaves(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from leaves(child)


@pytest.mark.parametrize("rounds", [15, pytest.param(1000, marks=pytest.mark.slow)])
def test_a_scrambled_state_is_refused_or_usable(path, content, rounds):
    rng = np.random.default_rng(0)
    junk = [None, -1, 10**12, 0.5, "", "O", [], {}, [[1]], {"tuple": 3}, {"float": "nan"}]

    def scramble(text):
        state = json.loads(text)
        places = list(leaves(state))
        parent, key = places[rng.integers(len(places))]
        parent[key] = junk[rng.integers(len(junk))]
        return json.dumps(state)

    refused = 0
    for _ in range(rounds):
        path.write_bytes(content)
        edit_state(path, scramble)
        try:
            loaded = tpp.load(path)
        except (tpp.DataError, tpp.LimitError):
            refused += 1
        else:
            assert "mu" in repr(loaded) and len(loaded.forecast().cdf(1.0)["sequence"]) == 2
    assert refused > rounds / 2


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()])
def test_a_failed_save_leaves_the_old_file_whole(posterior, path, monkeypatch, failure):
    def fail(descriptor):
        assert path.read_bytes() == b"old"  # so a kill at this point loses nothing either
        raise failure

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(type(failure)):
        posterior.save(path)
    assert path.read_bytes() == b"old" and list(path.parent.iterdir()) == [path]


def test_saving_keeps_a_files_permissions_and_links(posterior, path):
    path.write_bytes(b"old")
    path.chmod(0o600)
    (link := path.with_name("link.nc")).symlink_to(path)
    posterior.save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o600
    assert len(tpp.load(path)) == len(posterior)

"""Real processes on loopback. Run as a script, this file is one rank."""

import json
import os
import socket
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayestpp as tpp

RUNS = {"map": {}, "svi": {}, "nuts": {"chains": 2, "draws": 500}}


def sequences():
    process = tpp.Hawkes().at(mu=[0.3, 0.1], alpha=[[0.3, 0.1], [0.4, 0.2]], beta=[2.0] * 60)
    return process.sample(until=40, seed=0)


def moments(data, **options):
    result = {}
    for method, size in RUNS.items():
        posterior = tpp.fit(tpp.Hawkes(), data, method=method, seed=0, **size, **options)
        draws = np.hstack([x.reshape(len(x), -1) for x in posterior.samples.values()])
        result[method] = [draws.mean(0).tolist(), draws.std(0).tolist()]
    return result


def unlike_shares():
    """Models that read more than a time scale from data: (model, first share, second, whole)."""
    rng = np.random.default_rng(0)
    days = np.r_[rng.uniform(50, 90, 200), rng.uniform(0, 60, 200)]
    frame = pd.DataFrame(
        {"id": np.arange(400) // 20, "day": days, "arm": np.repeat([*"cbba"], 100)}
    )
    frame["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(frame["day"].round(6), "D")
    frame["size"] = np.round(np.repeat([3.2, 3.0], 200) + rng.exponential(0.4, 400), 1)

    def read(**options):
        tables = frame[:200], frame[200:], frame
        return [tpp.read_events(x, sequence="id", end="last_event", **options) for x in tables]

    falling, flat = rng.binomial(5, [[0.9, 0.6, 0.3, 0.1]] * 30), rng.binomial(5, 0.7, (30, 4))
    steps = tpp.StepData([*flat, *falling], np.repeat([0, 1], 30))
    return {
        "clock": (tpp.Poisson(baseline=tpp.Weibull()), *read(time="date", unit="D")),
        "knots": (tpp.Poisson(baseline=tpp.Spline()), *read(time="date", unit="D")),
        "levels": (tpp.Renewal(), *read(time="day", covariates=["arm"])),
        "magnitudes": (tpp.ETAS(), *read(time="day", magnitude="size")),
        "gate": (tpp.GatedHMM(), steps[:30], steps[30:], steps),
    }


def rounded(rank):
    """The step and decay when all times are rounded, and the step when only a few of them are."""
    exact = tpp.Hawkes().at(mu=0.5, alpha=0.5, beta=[2.0] * 20).sample(until=500, seed=0)
    coarse = exact.replace(times=exact.times.round())
    few = [*exact[:19], coarse.window(end=60)[19]]
    fits = [
        tpp.fit(tpp.Hawkes(), x[cut:] if rank else x[:cut], method="map", distributed=True)
        for x, cut in [(coarse, 10), (few, 19)]
    ]
    return [fits[0].resolution, fits[0].samples["beta"].item(), fits[1].resolution]


def modes(part, **options):
    result = {}
    for name, (model, *data) in unlike_shares().items():
        samples = tpp.fit(model, data[part], method="map", seed=0, **options).samples
        result[name] = np.concatenate([x.ravel() for x in samples.values()]).tolist()
    return result


def loopback():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    device = "lo0" if sys.platform == "darwin" else "lo"
    return os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": port,
        "GLOO_SOCKET_IFNAME": device,
    }


def on_two_ranks(folder, task):
    env = loopback()
    command = [sys.executable, "-m", "torch.distributed.run", "--nnodes=1", "--nproc-per-node=2"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
    command += [f"--master-port={env['MASTER_PORT']}", __file__, str(folder), task]
    subprocess.run(command, env=env, check=True, timeout=400)
    first, second = (json.loads((folder / f"{rank}.json").read_text()) for rank in (0, 1))
    assert first == second
    return first


@pytest.mark.slow
def test_rounding_is_judged_from_all_shares_and_undone(tmp_path):
    # Spreading the times evenly would give a decay of 1.5.
    assert_allclose(on_two_ranks(tmp_path, "rounded"), [1.0, 2.0, 0.0], rtol=0.1)


def test_two_ranks_give_the_result_of_one_process(tmp_path):
    first = on_two_ranks(tmp_path, "fits")
    for name, expected in modes(2).items():
        assert_allclose(first[name], expected, rtol=1e-3, atol=1e-4, err_msg=name)
    whole = moments(sequences())
    assert_allclose(first["map"][0], whole["map"][0], rtol=1e-4)
    for method in ("svi", "nuts"):
        (mean, sd), (expected_mean, expected_sd) = np.array([first[method], whole[method]])
        assert (abs(mean - expected_mean) < 0.25 * expected_sd).all()
        assert_allclose(sd, expected_sd, rtol=0.2)


@pytest.mark.slow
@pytest.mark.parametrize("dying", [0, 1])
def test_a_rank_that_dies_gives_the_other_an_error(dying):
    env = loopback() | {"WORLD_SIZE": "2", "DYING": str(dying)}
    command = [sys.executable, __file__]
    processes = [
        subprocess.Popen(command, env=env | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        errors = [process.communicate(timeout=200)[1] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert processes[dying].returncode == 9 and processes[1 - dying].returncode == 1
    assert "RuntimeError" in errors[1 - dying]


def test_it_needs_a_launcher():
    with pytest.raises(ValueError, match="torchrun"):
        tpp.fit(tpp.Hawkes(), sequences(), distributed=True)


if __name__ == "__main__":
    rank = int(os.environ["RANK"])
    share = sequences()[:10] if rank == 0 else sequences()[10:]
    if "DYING" in os.environ:
        tpp.fit(tpp.Hawkes(), share, method="map", distributed=True)
        if rank == int(os.environ["DYING"]):
            threading.Timer(3, os._exit, [9]).start()
        tpp.fit(tpp.Hawkes(), share, draws=200_000, distributed=True)
    if sys.argv[2] == "rounded":
        results = rounded(rank)
    else:
        results = moments(share, distributed=True) | modes(rank, distributed=True)
    Path(sys.argv[1], f"{rank}.json").write_text(json.dumps(results))

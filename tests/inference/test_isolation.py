"""A fit depends on its arguments alone, and leaves nothing behind."""

import os
import pickle
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyro
import pytest
import torch
from numpy.testing import assert_equal

import bayestpp as tpp
from bayestpp.inference import engine
from tests.inference.support import forecasts, hawkes_data, tiny_fit

each_method = pytest.mark.parametrize("method", ["nuts", "svi", "map"])


def draws(data, **options):
    return tiny_fit(tpp.Hawkes(), data, chains=3, **options).by_chain()


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_one_seed_gives_one_result_whatever_the_cores(method):
    data = hawkes_data()
    first = draws(data, method=method, cores=1)
    assert_equal(draws(data, method=method, cores=3), first)
    assert (draws(data, method=method, seed=1)["beta"] != first["beta"]).all()


def global_state():
    return (
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_default_dtype(),
        torch.is_grad_enabled(),
        torch.distributions.Distribution._validate_args,
        {name: x.tolist() for name, x in pyro.get_param_store().items()},
    )


@each_method
def test_global_state_is_neither_changed_nor_read(method):
    data = hawkes_data()
    first = draws(data, method=method)
    with pyro.get_param_store().scope(), engine.seeded(5), torch.no_grad():
        pyro.param("mean", torch.tensor([7.0]))
        before = global_state()
        assert_equal(draws(data, method=method), first)
        draws(data, method=method, seed=None)
        assert global_state() == before


@each_method
@pytest.mark.filterwarnings("ignore::bayestpp.errors.ConvergenceWarning")
def test_later_and_simultaneous_fits_leave_a_fit_unchanged(method):
    model, data = tpp.Hawkes(), [hawkes_data(), hawkes_data(50.0, seed=1)]
    a = tiny_fit(model, data[0], method=method)
    before = forecasts(a)
    b = tiny_fit(model, data[1], method=method)
    assert_equal(forecasts(a), before)
    with ThreadPoolExecutor(2) as pool:
        again = list(pool.map(lambda x: tiny_fit(model, x, method=method), data * 2))
    for threaded, alone in zip(again, [a, b] * 2, strict=True):
        assert_equal(threaded.by_chain(), alone.by_chain())


def test_a_posterior_can_go_to_another_process():
    posterior = tiny_fit(tpp.Hawkes(mask=[[1, 0], [1, 1]]), hawkes_data())
    expected, _ = forecasts(posterior), posterior.idata
    assert_equal(forecasts(pickle.loads(pickle.dumps(posterior))), expected)


def test_ctrl_c_raises_and_leaves_nothing_running():
    data = hawkes_data(2000.0)
    first = draws(data)
    timer = threading.Timer(
        0.7, signal.pthread_kill, [threading.main_thread().ident, signal.SIGINT]
    )
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        tpp.fit(tpp.Hawkes(), data, draws=10**6, chains=2)
    timer.join()
    used = time.process_time()
    time.sleep(0.3)
    assert time.process_time() - used < 0.1
    assert_equal(draws(data), first)


SCRIPT = """
import bayestpp as tpp
data = tpp.MVEventData([1.0, 2.0, 4.0], T_start=0)
posterior = tpp.fit(tpp.Poisson(), data, chains=4, cores=2, seed=0)
print(posterior.idata["posterior"]["mu"].shape)
"""


def test_a_script_needs_no_main_guard_and_no_writable_cache(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    nowhere = str(script / "below a file")
    env = os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME"], nowhere)
    env["PYTHONPATH"] = str(Path(tpp.__file__).parents[1])
    done = subprocess.run(
        [sys.executable, script], env=env, capture_output=True, text=True, timeout=300
    )
    assert done.stdout == "(4, 1000, 1)\n", done.stderr
    assert "Warning" not in done.stderr

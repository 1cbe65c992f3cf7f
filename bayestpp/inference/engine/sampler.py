"""The one place that calls nutpie."""

import ctypes
import inspect
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from bayestpp.inference.engine.target import Density

_IMPORTING = threading.Lock()
_STATS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
    "tree_depth": "depth",
    "step_size": "step_size",
}


@dataclass(frozen=True)
class Settings:
    """How to run the chains.

    `gentle` tunes the step size by Adam, which settles on `target_accept` in a short warm-up but
    cannot travel far. Dual averaging travels fast, and ends with steps shorter than need be.
    """

    draws: int
    warmup: int
    chains: int
    cores: int
    target_accept: float
    seed: int
    progress: bool
    gentle: bool = False
    low_rank: bool = False


def run_chains(
    make_density: Callable[[], Density],
    start: Callable[[np.random.Generator], np.ndarray],
    size: int,
    settings: Settings,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws, (chain, draw, size), and statistics under ArviZ's names, (chain, draw)."""
    nutpie = _import_nutpie()
    from nutpie.compiled_pyfunc import from_pyfunc
    from tqdm.auto import tqdm

    monitor = _Monitor(settings.warmup + settings.draws)
    model = from_pyfunc(
        size,
        lambda: monitor.guard(make_density()),
        lambda *seeds: monitor.record,
        [np.dtype(float)],
        [(size,)],
        ["z"],
        make_initial_point_fn=lambda seed: start(np.random.default_rng(seed)),
    )
    total = settings.chains * (settings.warmup + settings.draws)
    hidden = None if settings.progress else True  # None: unless on a terminal or in a notebook
    with tqdm(total=total, desc="NUTS", unit="draw", disable=hidden, leave=False) as bar:
        sampler = nutpie.sample(
            model,
            draws=settings.draws,
            tune=settings.warmup,
            chains=settings.chains,
            cores=settings.cores,
            seed=settings.seed,
            target_accept=settings.target_accept,
            step_size_adapt_method="adam" if settings.gentle else "dual_average",
            progress_bar=False,
            return_raw_trace=True,
            blocking=False,  # a blocking call swallows Ctrl-C
            **(_low_rank(nutpie.sample) if settings.low_rank else {}),
        )
        draws, stats = monitor.wait(sampler, bar).get_arrow_trace()
    z = np.stack([_column(chain, "z").reshape(-1, size)[settings.warmup :] for chain in draws])
    return z, {
        name: np.stack([_column(chain, column)[settings.warmup :] for chain in stats])
        for name, column in _STATS.items()
    }


def _import_nutpie() -> Any:
    """nutpie imports ArviZ, which takes longer than most fits and which raw traces do not need.

    It is handed a stand-in that imports the real module when first used.
    """
    with _IMPORTING:
        if "nutpie" in sys.modules or "arviz" in sys.modules:
            return import_module("nutpie")
        stand_in = ModuleType("arviz")

        def withdraw() -> None:
            if sys.modules.get("arviz") is stand_in:
                del sys.modules["arviz"]

        def forward(name: str) -> Any:
            withdraw()
            return getattr(import_module("arviz"), name)

        vars(stand_in).update(__getattr__=forward, InferenceData=object)  # for its annotations
        sys.modules["arviz"] = stand_in
        try:
            return import_module("nutpie")
        finally:
            withdraw()
            del vars(stand_in)["InferenceData"]


def _low_rank(sample: Any) -> dict[str, Any]:
    if "adaptation" in inspect.signature(sample).parameters:  # renamed within 0.16
        return {"adaptation": "low_rank"}
    return {"low_rank_modified_mass_matrix": True}


def _column(batch: Any, name: str) -> np.ndarray:
    import pyarrow

    column = pyarrow.array(batch.column(name))
    column = column.flatten() if hasattr(column, "flatten") else column
    values = column.to_numpy(zero_copy_only=False)
    return values.astype(np.int64) if values.dtype.kind == "u" else values


class _Monitor:
    """Counts draws, and carries exceptions out of nutpie's threads, where they would be lost.

    Those threads are not Python's, so CPython builds and destroys a thread state around every
    callback, at several times the sampler's own cost. A chain therefore holds one extra claim
    on its thread state from its first gradient to its last draw.
    """

    def __init__(self, length: int) -> None:
        self.length, self.draws = length, 0
        self.errors: list[BaseException] = []
        self._chain = threading.local()

    def guard(self, density: Density) -> Density:
        chain, errors = self._chain, self.errors

        def guarded(z: np.ndarray) -> tuple[float, np.ndarray]:
            if not errors:
                if not hasattr(chain, "claim"):
                    chain.claim, chain.draws = ctypes.pythonapi.PyGILState_Ensure(), 0
                    np.seterr(all="ignore")  # for this thread state only
                try:
                    return density(z)
                except BaseException as error:
                    errors.append(error)
            self._release()
            return -0.5 * (z @ z), -z  # any harmless density, until the chain is stopped

        return guarded

    def record(self, z: np.ndarray) -> dict[str, np.ndarray]:
        self.draws += 1
        if hasattr(self._chain, "claim"):
            self._chain.draws += 1
            if self._chain.draws == self.length:
                self._release()
        return {"z": z}

    def _release(self) -> None:
        if (claim := vars(self._chain).pop("claim", None)) is not None:
            ctypes.pythonapi.PyGILState_Release(claim)

    def wait(self, sampler: Any, bar: Any) -> Any:
        try:
            while not self.errors:
                try:
                    trace = sampler.wait(timeout=0.1)
                except TimeoutError:
                    bar.update(self.draws - bar.n)
                else:
                    break
        except BaseException as error:
            self.errors.append(error)
        if self.errors:
            with suppress(Exception):  # it may have stopped by itself
                sampler.cancel()
            raise self.errors[0]
        return trace

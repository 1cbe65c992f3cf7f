"""SVI on large simulated Hawkes data: time, memory, and how often 90% intervals hold the truth.

Run: python benchmarks/large_svi.py [many|wide]
"""

import resource
import sys
import time

import numpy as np

import bayestpp as tpp


def many():
    """200,000 sequences, about two million events of 3 types."""
    truth = {"mu": np.full(3, 0.2), "alpha": 0.1 + 0.2 * np.eye(3), "beta": 2.0}
    empty = tpp.EventDataset([tpp.MVEventData([], T_start=0, T_obs=0)], D=3)
    start = empty[np.zeros(200_000, dtype=int)]
    return truth, tpp.Hawkes().at(**truth).sample(start, until=9.0, seed=0)


def wide():
    """100 types, about a million events."""
    rng = np.random.default_rng(0)
    truth = {"mu": np.full(100, 0.005), "alpha": rng.exponential(0.005, (100, 100)), "beta": 2.0}
    return truth, tpp.Hawkes().at(**truth).sample(until=1e6, seed=0, max_events=10**7)


if __name__ == "__main__":
    print("| Data | Events | Parameters | Wall s | CPU s | Peak GB | Coverage | Converged |")
    print("|---|---|---|---|---|---|---|---|")
    for name in sys.argv[1:] or ["many", "wide"]:
        truth, data = {"many": many, "wide": wide}[name]()
        wall, cpu = time.perf_counter(), time.process_time()
        posterior = tpp.fit(tpp.Hawkes(), data, method="svi", seed=0, progress=False)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
        table, true = posterior.summary(), np.concatenate(list(truth.values()), axis=None)
        held = ((table["lower"] < true) & (true < table["upper"])).mean()
        print(
            f"| {name} | {len(data.times):,} | {len(table):,} | {wall:.0f} | {cpu:.0f} "
            f"| {peak:.1f} | {held:.0%} | {posterior.converged} |"
        )

"""Time one NUTS fit in one process and on two ranks. Run `python benchmarks/ranks.py`."""

import os
import subprocess
import sys
import time

SEQUENCES = (100, 100_000)  # of about 30 events each


def one_rank():
    import bayestpp as tpp

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    options = {"chains": 1, "draws": 500, "cores": 1, "seed": 0, "distributed": ranks > 1}
    for count in (SEQUENCES[0], *SEQUENCES):  # the first fit loads compiled code
        data = tpp.Hawkes().at(mu=0.5, alpha=0.5, beta=[2.0] * count).sample(until=30, seed=0)
        share, start = data[rank::ranks], time.perf_counter()
        tpp.fit(tpp.Hawkes(), share, **options)
        if rank == 0:
            print(len(data.times), time.perf_counter() - start)


def launch(ranks):
    command = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    command += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1", __file__]
    env = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    output = subprocess.run(command, env=env, check=True, capture_output=True, text=True).stdout
    return [tuple(map(float, line.split())) for line in output.splitlines()[-len(SEQUENCES) :]]


if "RANK" in os.environ:
    one_rank()
else:
    print("| Events | One process, s | Two ranks, s |\n|---|---|---|")
    for (events, alone), (_, shared) in zip(launch(1), launch(2), strict=True):
        print(f"| {events:,.0f} | {alone:.2f} | {shared:.2f} |")

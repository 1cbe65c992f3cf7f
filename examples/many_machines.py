"""One fit whose sequences are shared out between processes or machines.

    torchrun --nproc-per-node 2 examples/many_machines.py

Run with plain `python`, it fits all the sequences in one process.
"""

import os

import bayestpp as tpp

rank, ranks = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))

# In real use each rank reads only its own file, with the same type_names as the others.
truth = tpp.Hawkes().at(mu=[0.3, 0.1], alpha=[[0.3, 0.1], [0.4, 0.2]], beta=[2.0] * 100)
share = truth.sample(until=30, seed=0)[rank::ranks]

posterior = tpp.fit(tpp.Hawkes(), share, distributed=ranks > 1, chains=2, draws=500, seed=0)
if rank == 0:
    print(posterior.summary())

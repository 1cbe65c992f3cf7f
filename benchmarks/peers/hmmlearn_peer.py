"""Ten EM steps of hmmlearn's CategoricalHMM on 2,000 sequences of 100 steps."""

import json

from common import Clock

from hmm_data import simulate
from hmmlearn.hmm import CategoricalHMM

scores, _ = simulate(2000)
for _ in range(6):
    hmm = CategoricalHMM(
        2, n_features=6, n_iter=10, tol=-float("inf"), random_state=0, implementation="scaling"
    )
    with Clock() as clock:
        hmm.fit(scores.reshape(-1, 1), [100] * 2000)
    print(json.dumps({"wall_s": clock.wall, "cpu_s": clock.cpu, "steps": hmm.monitor_.iter}))

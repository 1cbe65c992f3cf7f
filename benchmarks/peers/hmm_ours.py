"""bayestpp's side of the HMM benchmarks. Usage: hmm_ours.py em | nuts | svi FOLDER"""

import json
import runpy
import sys
import warnings

from common import Clock

from hmm_data import EMISSION, report_draws, simulate

import bayestpp as tpp


def em():
    """Timed from the arrays on, and with labels and the gate, which hmmlearn does not have."""
    scores, labels = simulate(2000)
    init = {"initial": [0.5, 0.5], "transition": [[0.6, 0.4], [0.4, 0.6]]}
    init["emission"] = (EMISSION + 1 / 3) / 3
    warnings.simplefilter("ignore", tpp.ConvergenceWarning)
    for _ in range(6):
        with Clock() as clock:
            fit = tpp.fit(
                tpp.GatedHMM(), tpp.StepData(scores, labels), method="map", init=init, steps=10
            )
        steps = len(fit.trace["loss"])
        print(json.dumps({"wall_s": clock.wall, "cpu_s": clock.cpu, "steps": steps}))


def nuts():
    scores, labels = simulate(500)
    for seed in range(4):
        with Clock() as clock:
            data = tpp.StepData(scores, labels)
            fit = tpp.fit(tpp.GatedHMM(), data, draws=500, chains=2, cores=1, seed=seed)
        report_draws(fit.by_chain(), clock, kept_gradients=int(fit.stats["n_steps"].sum()))


def svi(folder):
    scores, labels = runpy.run_path(f"{folder}/therapy_cohort.py")["cohort"](1)
    with Clock() as clock:
        model = tpp.GatedHMM(state_labels=(0, 0, 1, 1))
        fit = tpp.fit(model, tpp.StepData(scores, labels), method="svi", seed=0)
    print(json.dumps({"wall_s": clock.wall, "cpu_s": clock.cpu, "converged": fit.converged}))


{"em": em, "nuts": nuts, "svi": svi}[sys.argv[1]](*sys.argv[2:])

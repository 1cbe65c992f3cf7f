"""Keep a tiny saved fit, and its forecasts, that every later version must reproduce.

`python -m tests.inference.add_saved [CASE ...]` adds the named contract cases, or by default the
first case of each model class. It never replaces a file.
"""

import json
import sys
from pathlib import Path

import bayestpp as tpp
from tests.contract.cases import CASES
from tests.contract.scenes import scene
from tests.inference.support import forecasts, tiny_fit

SAVED = Path(__file__).parent / "saved"


def add(name, model, data):
    path = SAVED / f"{name}.nc"
    if not path.exists():
        tiny_fit(model, data).save(path)
        expected = {name: x.tolist() for name, x in forecasts(tpp.load(path)).items()}
        path.with_suffix(".json").write_text(json.dumps(expected) + "\n")
        print(f"Added {path.name}, {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    by_name = {case.name: case for case in CASES}
    firsts = {type(case.model(case.D)): case for case in reversed(CASES)}
    for case in [by_name[name] for name in sys.argv[1:]] or firsts.values():
        s = scene(case, "origin")
        add(case.name, s.model, s.data)
    add(
        "gated-hmm", tpp.GatedHMM(), tpp.StepData([[3, 2, -1, 0], [3, 3, 2], [2, -1]], [0, 1, None])
    )

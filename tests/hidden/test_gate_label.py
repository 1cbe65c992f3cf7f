import numpy as np

import bayestpp as tpp

SCORES = [[6, 4, 1]] * 8 + [[6, 5, 6]] * 8
RESPONDED = np.repeat([1, 0], 8)


def label_for(labels, **options):
    return tpp.GatedHMM(**options).bind(tpp.StepData(SCORES, labels)).gate.label


def test_the_default_gate_follows_a_clear_coding_of_response():
    assert (label_for(RESPONDED), label_for(1 - RESPONDED)) == (1, 0)
    assert label_for([1, 1, 0, 1] * 2 + [0, 1] * 4) == label_for(None) == 0
    assert label_for(RESPONDED, gate=tpp.Gate()) == 0

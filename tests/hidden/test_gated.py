"""The gate, the worked example, and data that break naive implementations."""

import numpy as np
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.inference.methods import target_for
from bayestpp.inference.options import Options

pytestmark = pytest.mark.filterwarnings("ignore::bayestpp.errors.ConvergenceWarning")

EXAMPLE = [
    [4, 4, 3, 2, -1, -1, 3, 4, 1, 1, 0],
    [4, 3, 3, -1, 3, -1, 3, -1, 1, 1, 1],
    [5, 5, 5, 3, 4, -1, -1, -1, 4, 5, 4],
    [4, 5, -1, 3, 4, 5, -1, -1, -1, 5, 3],
]
START = {
    "initial": [0.7, 0.3],
    "transition": [[0.6, 0.4], [0.4, 0.6]],
    "emission": [[0.7, 0.1, 0.2, 0, 0, 0], [0, 0, 0.3, 0.4, 0.2, 0.1]],
}
TRUTH = {
    "initial": [0.1, 0.9],
    "transition": [[0.95, 0.05], [0.15, 0.85]],
    "emission": [[0.6, 0.3, 0.08, 0.02], [0.05, 0.15, 0.3, 0.5]],
    "attendance": 0.8,
}


def simulate(count, steps, seed=0):
    process = tpp.GatedHMM().at(**TRUTH)
    return process.sample(process.model.empty_history()[[0] * count], until=steps - 1, seed=seed)


def test_the_worked_example():
    gate, data = tpp.Gate(0.51, slice(0, 2), slice(-2, -1)), tpp.StepData(EXAMPLE, [0, 0, 1, 1])
    assert gate.closed(data).tolist() == [False, False, True, True]
    posterior = tpp.fit(tpp.GatedHMM(gate=gate), data, method="map", init=START, steps=10)
    found = {name: x[0] for name, x in posterior.samples.items()}
    assert_allclose(found["initial"], [0, 1], atol=1e-9)
    assert_allclose(found["transition"][1, 0], 0.056361, atol=5e-7)
    assert_allclose(found["emission"][0, 1], np.array([0, 0, 1, 9, 9, 7]) / 26, atol=1e-5)
    new = tpp.StepData([[5, 4, -1, 4, 4, 5, -1, -1, -1, 5, 4]])
    assert posterior.forecast(new).outcome()["estimate"].idxmax("label") == 1


@pytest.mark.parametrize(
    ("scores", "options", "closed"),
    [
        ([4, 2], {}, False),  # exactly the threshold
        ([4, 3, -1, -1], {}, True),  # dropping out is no recovery
        ([-1, 4, 1, -1], {}, False),
        ([2, 6], {}, True),  # nor is getting worse
        ([2, 6], {"direction": "increase"}, False),
        ([6, 2], {"direction": "increase"}, True),
        ([2, 6], {"direction": "either"}, False),
        ([0, 0], {"threshold": -1}, True),
        ([-1, -1], {}, True),
        ([4, 0], {"end": slice(-3, -2)}, True),
        ([[4, 2], [-1, 1]], {"threshold": 0.66}, False),
        ([[4, 2], [-1, 1]], {"threshold": 0.67}, True),
    ],
)
def test_the_gate(scores, options, closed):
    assert tpp.Gate(**options).closed(tpp.StepData([scores])).tolist() == [closed]


@pytest.mark.parametrize("seed", range(4))
def test_baum_welch_never_lowers_its_objective_and_ends_at_the_maximum(seed):
    rng = np.random.default_rng(seed)
    scores = [rng.integers(-1, 4, (rng.integers(1, 9), 2)) for _ in range(30)]
    data = tpp.StepData(scores, rng.integers(-1, 2, 30))
    model = tpp.GatedHMM(
        state_labels=(0, 1, 1),
        informative_missing=seed % 2 == 1,
        attendance_by_step=seed >= 2,
        mask=[[1, 1, 0], [1, 1, 1], [1, 1, 1]] if seed else None,
        priors={
            "emission": dist.Dirichlet(torch.full((4,), 2.0)),
            "transition": dist.Dirichlet(torch.full((3,), 1.5)),
            "initial": dist.Dirichlet(torch.full((3,), 1.5)),
            "attendance": dist.Beta(3.0, 2.0),
        },
    )
    posterior = tpp.fit(model, data, method="map", seed=seed)
    assert posterior.converged and (np.diff(posterior.trace["loss"]) < 1e-9).all()
    target = target_for(
        posterior.model, data, Options(init={k: x[0] for k, x in posterior.samples.items()})
    )
    assert abs(target.density(jacobian=False)(target.starts[0])[1]).max() < 5e-3


def test_nuts_recovers_a_plain_hmm_and_the_gate_is_counted():
    data = simulate(300, 12)
    posterior = tpp.fit(tpp.GatedHMM(gate=None), data, draws=300, chains=2, seed=0)
    for name, truth in TRUTH.items():
        x = posterior.samples[name]
        assert (abs(x.mean(0) - torch.tensor(truth)) < 4 * x.std(0)).all(), name
    contrary = (tpp.Gate().closed(data) & (data.labels == 0)).sum()
    summary = tpp.fit(tpp.GatedHMM(), data, method="map").summary()
    assert contrary and any(
        f"{contrary} of them have the gate's" in x for x in summary.attrs["notes"]
    )


def test_states_with_one_label_are_put_in_order_unless_a_mask_or_prior_tells_them_apart():
    data, labels = simulate(10, 5), (0, 1, 1)

    def aligned(**options):
        model = tpp.GatedHMM(state_labels=labels, gate=None, **options).bind(data)
        with torch.random.fork_rng():
            torch.manual_seed(0)
            sites = {k: x for k, x in model.all_sites.items() if x.derive is None}
            before = model.complete({k: x.prior.sample((30,)) for k, x in sites.items()})
        after, windows = model.align(before), model.windows(data)
        assert_allclose(*(model.factors(x, windows)["events"] for x in (before, after)))
        return bool((model.rank(after)[:, 1] < model.rank(after)[:, 2]).all())

    assert aligned() and aligned(emission="ordinal") and aligned(emission="relative")
    assert aligned(mask=[[1, 0, 0], [1, 1, 1], [1, 1, 1]], informative_missing=True)
    assert not aligned(mask=[[1, 0, 0], [1, 1, 0], [1, 1, 1]])
    assert not aligned(priors={"initial": dist.Dirichlet(torch.tensor([1.0, 1.0, 5.0]))})


def test_a_hundred_thousand_steps():
    """Including a chain that cannot return to the state that its label demands."""
    T = 100_000
    data = tpp.StepData([np.zeros(T, dtype=int)], [1], num_symbols=4)
    model = tpp.GatedHMM(gate=None).bind(data)
    leaves = {k: torch.tensor(x, dtype=torch.float64) for k, x in TRUTH.items()}
    leaves["transition"] = torch.tensor([[1, 0], [0.1, 0.9]], dtype=torch.float64)
    process = model.at(**{k: x.requires_grad_() for k, x in leaves.items()})
    factor = model.factors(process.flat, model.windows(data))["events"]
    assert_allclose(factor.item(), T * np.log(0.9 * 0.05 * 0.8))
    factor.backward()
    assert_allclose(leaves["emission"].grad[1, 0], T / 0.05)
    assert_allclose(leaves["transition"].grad[1, 1], (T - 1) / 0.9)

    data = simulate(1, T)
    posterior = tpp.fit(tpp.GatedHMM(gate=None), data, method="map")
    assert_allclose(posterior.samples["transition"][0], TRUTH["transition"], atol=0.01)
    assert_allclose(posterior.process.smoothed(data)[0].values.sum(-1), 1)


@pytest.mark.parametrize("emission", ["categorical", "ordinal", "relative"])
def test_awkward_sequences_and_what_training_never_saw(emission):
    scores = [[3, 2, 1], [-1, -1, -1], [-1, 3, 3], [2], [0, 1, 3], [3, 3, 3]]
    data = tpp.StepData(scores, [0, 1, 1, 1, 1, 0])
    model = tpp.GatedHMM(6, state_labels=(0, 1, 2), emission=emission)
    posterior = tpp.fit(model, data, method="map", seed=0)
    new = tpp.StepData([*scores, [5, 5, 4]])
    assert posterior.process.likelihood(new).isfinite().all()
    assert_allclose(posterior.forecast(new).outcome(5)["estimate"].sum("label"), 1)


def test_an_impossible_score_has_no_likelihood_but_still_a_forecast():
    process = tpp.GatedHMM().at(**START | {"emission": [[1, 0, 0], [0.5, 0.5, 0]]})
    data = tpp.StepData([[1, 2], [1, -1]])
    assert process.likelihood(data).tolist() == [-np.inf, pytest.approx(np.log(0.15))]
    assert_allclose(process.state_probs(data), [[0.4, 0.6]] * 2)


def test_ordinal_emissions_are_a_rounded_logistic():
    model = tpp.GatedHMM(53, emission="ordinal")
    process = model.at(
        **{k: START[k] for k in ("initial", "transition")},
        emission_location=[[3.0, 25.0]],
        emission_scale=[[2.0, 4.0]],
    )
    edges = [-np.inf, *np.arange(0.5, 52), np.inf]
    expected = np.diff(stats.logistic([[3], [25]], [[2], [4]]).cdf(edges))
    assert_allclose(process.emission[0], expected, atol=1e-14)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: tpp.GatedHMM(3).bind(tpp.StepData([[0], [1, 2, 3]])), "Sequence 1, step 2"),
        (lambda: tpp.StepData([[[0, 0], [1, -2]]], ids=["ann"]), "Sequence ann, step 1, item 1"),
        (lambda: tpp.StepData([[0, 1.5]]), "Sequence 0, step 1"),
        (lambda: tpp.StepData([[0, 99999]]), "Sequence 0, step 1"),
        (lambda: tpp.StepData([0, 1]), r"StepData\(\[scores\]\)"),
        (lambda: tpp.StepData([[0], [[0, 1]]]), "Sequence 1 has 2 items"),
        (lambda: tpp.StepData([[0]], [0, 1]), "labels"),
        (lambda: tpp.GatedHMM().bind(tpp.StepData([[0], [1]], [0, 2])), "Sequence 1 has the label"),
        (lambda: tpp.GatedHMM(state_labels=("well", "ill")), "gate's label"),
        (lambda: tpp.GatedHMM().bind(tpp.MVEventData([0, 1])), "StepData"),
        (lambda: tpp.GatedHMM(mask=[[0, 0], [1, 1]]), "mask"),
        (lambda: tpp.GatedHMM(mask=[[1, 0], [1, 1]]).at(**START), r"transition\[0, 1\]"),
        (lambda: tpp.Gate(start=0), "slice"),
        (
            lambda: tpp.fit(tpp.GatedHMM(mask=np.eye(2)), tpp.StepData([[1, 1, 1]], [0])),
            "No path of hidden states fits sequence 0",
        ),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(ValueError, match=message):
        make()

"""Forecasts of outcomes against matrix powers, and their accuracy on a simulated cohort."""

import runpy

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.linalg import expm

import bayestpp as tpp
from bayestpp.forecast.registry import forecast_for

LABELS = ("well", "ill", "ill")
TRAIN = tpp.StepData([[2, 1, 0, 0, 0, 0], [2, 2, 2, -1, 2, 1]], ["well", "ill"])
NEW = tpp.StepData([[2, 1, -1], [2], [2, 2, 1, 1, 0, 0, 0, 1]], ids=["a", "b", "c"])


@pytest.fixture(scope="module")
def process():
    rng, model = np.random.default_rng(0), tpp.GatedHMM(state_labels=LABELS, gate=None).bind(TRAIN)
    return model.at(
        initial=rng.dirichlet([1, 3, 3], 21),
        transition=rng.dirichlet([1, 3, 3], (21, 3)),
        emission=rng.dirichlet([2, 2, 2], (21, 1, 3)),
        attendance=rng.uniform(0.05, 0.6, 21),
    )


def assert_band(answer, draws):
    assert_allclose(answer["estimate"], draws.mean(0))
    assert_allclose([answer["lower"], answer["upper"]], np.quantile(draws, [0.05, 0.95], 0))


def test_the_outcome_is_at_the_step_of_the_training_labels(process):
    forecast, now = forecast_for(process, NEW), process.state_probs(NEW).numpy()
    well = forecast.outcome().sel(label="well")
    assert forecast.outcome()["estimate"].dims == ("sequence", "label")
    ahead = now[:, :1] @ np.linalg.matrix_power(process.transition.numpy(), 3)
    assert_band(well.sel(sequence="a"), ahead[:, 0, 0])
    assert_band(well.sel(sequence="c"), process.smoothed(NEW)[2].values[:, 5, 0].numpy())
    assert_band(forecast.outcome("now").sel(label="well"), now[..., 0])
    path = forecast.outcome_path().sel(sequence="c")
    for k in range(6):
        early = forecast_for(process, NEW.first(k + 1)).outcome().sel(sequence="c")
        assert_allclose(path.sel(step=k).to_dataarray(), early.to_dataarray())
    assert path["estimate"].sel(step=[6, 7]).isnull().all()


def test_ragged_training_labels_need_a_step(process):
    model = tpp.GatedHMM(state_labels=LABELS, gate=None)
    ragged = model.bind(tpp.StepData([[2, 0], [2, 2, 2]], ["well", "ill"]))
    forecast = forecast_for(ragged.at(**process.parameters), NEW)
    with pytest.raises(ValueError, match="between 1 and 2"):
        forecast.outcome()
    with pytest.raises(ValueError, match="at_step"):
        forecast.outcome(2.5)


def test_states_along_a_sequence_have_bands(process):
    forecast = forecast_for(process, NEW)
    assert_band(forecast.states().sel(sequence="c"), process.filtered(NEW)[2].values.numpy())
    smoothed = forecast.states(smoothed=True).sel(sequence="a", step=slice(0, 2))
    assert_band(smoothed, process.smoothed(NEW)[0].values.numpy())
    mode = stats.mode(process.most_likely_path(NEW)[2].values.numpy())
    assert_allclose(forecast.most_likely_path()["agreement"].sel(sequence="c"), mode.count / 21)


def test_the_first_passage_in_steps(process):
    now, inner = process.state_probs(NEW).numpy(), process.transition.numpy()[:, 1:, 1:]
    away = [(now[..., 1:] @ np.linalg.matrix_power(inner, k)).sum(-1) for k in range(200)]
    cdf, passage = 1 - np.stack(away, -1), forecast_for(process, NEW).time_to_label("well")
    assert_band(passage.cdf([0, 1, 7.5]), cdf[..., [0, 1, 7]])
    assert_band(passage.survival(3), 1 - cdf[..., 3])
    u = np.array([0.01, 0.5, 0.99])
    assert_allclose(passage.quantile(u)["estimate"], (cdf.mean(0)[..., None] < u).sum(1))


def test_the_next_visit(process):
    forecast, chance = forecast_for(process, NEW[0]), process.attendance.numpy()[:, None, None]
    geometric = stats.geom(chance)
    assert_band(forecast.cdf([0, 1, 4]), geometric.cdf([0, 1, 4]))
    assert_band(forecast.density([1, 2.5, 4]), geometric.pmf([1, 2.5, 4]))
    assert_band(forecast.mean(), 1 / chance[..., 0])
    steps = (geometric.cdf(np.arange(500)).mean(0) < 0.99).sum()
    assert forecast.quantile([0.99, 1])["estimate"].values.tolist() == [[steps, np.inf]]
    marks = forecast.mark_probs()["estimate"]
    assert marks.dims == ("sequence", "item", "symbol")
    assert_allclose(marks, process.prob_mark(NEW[0], log=False).mean(0))
    assert_allclose(forecast.counts(10)["estimate"].sum(), 10 * chance.mean(), rtol=0.05)


def test_blocks_of_sequences_change_nothing(process, monkeypatch):
    def answers():
        forecast = forecast_for(process, NEW[[0, 1, 2, 1, 0]])
        return forecast.mark_probs(), forecast.time_to_label("well").cdf(2), forecast.states(True)

    whole = answers()
    monkeypatch.setattr("bayestpp.process.draws.BLOCK", 1)
    for found, expected in zip(answers(), whole, strict=True):
        assert_allclose(found.to_dataarray(), expected.to_dataarray())


def test_a_state_from_which_no_one_comes_back():
    process = tpp.GatedHMM(informative_missing=True).at(
        initial=[0, 1], transition=[[1, 0], [0.2, 0.8]], emission=np.eye(2), attendance=[0, 0.5]
    )
    data = tpp.StepData([[1]])
    assert_allclose(process.cdf_time(np.inf, data, log=False), 0.4 / 0.6)
    assert process.time_mean(data).isinf() and process.time_quantile(0.7, data).isinf()
    assert len(process.sample(data, num_steps=10**6, seed=0).times) < 100


def test_outcomes_in_continuous_time():
    rng = np.random.default_rng(0)
    switching = rng.uniform(0.1, 1, (11, 3, 3)) * (1 - np.eye(3))
    model = tpp.MarkovModulated(state_labels=LABELS).bind(
        tpp.MVEventData([0, 1], T_obs=4, label="ill")
    )
    process = model.at(rates=[[0.5], [1], [3]], switching=switching, initial=[0.2, 0.3, 0.5])
    data = tpp.MVEventData([0, 0.3, 0.5], T_obs=1.5)
    forecast, now = forecast_for(process, data), process.state_probs(data).numpy()
    generator = switching - np.eye(3) * switching.sum(-1)[..., None]
    assert_band(forecast.outcome().sel(label="well"), (now @ expm(2.5 * generator))[..., 0])
    assert_allclose(
        forecast.outcome_path().isel(step=-1).to_dataarray(), forecast.outcome().to_dataarray()
    )
    passage = forecast.time_to_label("well")
    assert_band(passage.survival(2.0), (now[..., 1:] @ expm(2 * generator[:, 1:, 1:])).sum(-1))
    waits = passage.quantile([1e-3, 0.9])["estimate"].values[0]
    assert waits[0] == 0
    assert_allclose(passage.cdf(waits[1])["estimate"], 0.9)


def test_accuracy_on_the_simulated_cohort(reference_data):
    cohort = runpy.run_path(str(reference_data / "therapy_cohort.py"))["cohort"]
    train, test = tpp.StepData(*cohort(1)), tpp.StepData(*cohort(2))
    posterior = tpp.fit(tpp.GatedHMM(state_labels=(0, 0, 1, 1)), train, method="map", seed=0)
    success = test.labels == 0
    for weeks, least_auc, most_brier in [(5, 0.775, 0.20), (12, 0.89, 0.15)]:
        p = posterior.forecast(test.first(weeks)).outcome()["estimate"].sel(label=0).values
        pairs = success.sum() * (~success).sum()
        assert stats.mannwhitneyu(p[success], p[~success]).statistic / pairs >= least_auc
        assert ((p - success) ** 2).mean() <= most_brier

import pickle

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from numpy.testing import assert_allclose
from scipy import stats

import bayestpp as tpp
from bayestpp.models.priors import HalfStudentT, number

DATA = tpp.MVEventData([0.0, 1.0, 2.5, 6.0], [0, 1, 1, 0])


def trace(model, data=DATA):
    return pyro.poutine.trace(model).get_trace(data)


def test_bind_reads_what_is_unset_and_leaves_the_model_alone():
    model = tpp.Hawkes()
    bound = model.bind(DATA)
    assert (bound.D, bound.time_scale) == (2, 2.0)
    assert (model.D, model.time_scale, model.token_roles) == (None, 1, tpp.TokenRoles())
    assert tpp.Hawkes(time_scale=1.0).bind(DATA).time_scale == 1
    assert bound.bind(tpp.MVEventData([0.0, 100.0])).time_scale == 2
    with pytest.raises(AttributeError):
        bound.D = 3


def test_an_unbound_model_is_tied_to_the_data_of_its_first_call():
    model = pickle.loads(pickle.dumps(tpp.Hawkes()))
    assert trace(model).nodes["alpha"]["value"].shape == (2, 2)
    trace(model, [DATA])
    with pytest.raises(ValueError, match="bind"):
        model(tpp.MVEventData([0.0, 9.0], [0, 1]))


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"mu": dist.Normal(0.0, 1.0)}, "support"),
        ({"alpha": dist.Uniform(-1.0, 1.0)}, "support"),
        ({"mu": dist.Gamma(torch.ones(3), 1.0)}, "broadcast"),
        ({"gamma": dist.Gamma(1.0, 1.0)}, "no site 'gamma'"),
        ({"beta": "wide"}, "pyro.distributions"),
        ({"beta": -1.0}, "within"),
    ],
)
def test_bad_priors_are_refused(priors, message):
    with pytest.raises(ValueError, match=message):
        tpp.Hawkes(priors=priors).bind(DATA)


def test_priors_are_broadcast_masked_and_fixed():
    rates = torch.tensor([[1.0, 2.0], [3.0, 4.0]])
    model = tpp.Hawkes(mask=[[1, 0], [1, 1]], priors={"alpha": dist.Gamma(2.0, rates), "beta": 1.5})
    nodes = trace(model).nodes
    alpha, free = nodes["alpha"]["value"], nodes["alpha_free"]
    assert alpha.dtype == torch.float64 and alpha[0, 1] == 0 and nodes["beta"]["value"] == 1.5
    expected = stats.gamma(2, scale=1 / np.array([1, 3, 4])).logpdf(alpha[alpha > 0]).sum()
    assert_allclose(free["fn"].log_prob(free["value"]), expected)
    assert "Gamma" in repr(model) and "beta = 1.5" in repr(model)


def test_the_half_student_density():
    x = number([0.0, 0.1, 3.0])
    assert_allclose(HalfStudentT(3, number(0.2)).log_prob(x), np.log(2 * stats.t(3, 0, 0.2).pdf(x)))


@pytest.mark.parametrize("D", [1, 2, 5, 30])
def test_default_priors_rarely_explode(D):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        alpha = tpp.Hawkes(D).all_sites["alpha"].prior.sample((1000,))
    assert (torch.linalg.eigvals(alpha).abs().amax(-1) >= 1).double().mean() < 0.07


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"mu": [1.0], "alpha": [[0.5]]}, "beta"),
        ({"mu": [1.0], "alpha": [[0.5]], "beta": 1, "rate": 1}, "rate"),
        ({"mu": [-1.0], "alpha": [[0.5]], "beta": 1}, "mu must be"),
        ({"mu": [1.0, 1.0], "alpha": [[0.5]], "beta": 1}, "shape"),
        ({"mu": [[1.0]] * 2, "alpha": [[0.5]], "beta": [1, 2, 3]}, "broadcast"),
    ],
)
def test_bad_parameters_are_refused(values, message):
    with pytest.raises(ValueError, match=message):
        tpp.Hawkes().at(**values)


def test_second_derivatives_raise_rather_than_mislead():
    beta = number(2.0).requires_grad_()
    value = tpp.Hawkes().at(mu=[1, 1], alpha=np.eye(2) / 2, beta=beta).likelihood(DATA).sum()
    with pytest.raises(NotImplementedError, match="first derivatives"):
        torch.autograd.grad(value, beta, create_graph=True)

"""The replay against torch itself."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from bayestpp.inference.engine import lower as lowering
from bayestpp.inference.engine.interpreter import OffTrace
from bayestpp.inference.engine.trace import trace
from bayestpp.scans import bridge

ROWS = torch.tensor([2, 0, 2, 1, 2])
MATRIX = torch.linspace(-1, 2, 20, dtype=torch.float64).reshape(4, 5) ** 3


def updates_in_place(x):
    y = torch.zeros(4, 4, dtype=x.dtype)
    before = y + x[0]  # must not see the writes below
    y[1:] = x
    column = y[:, 2]
    y[2].mul_(x[0])
    y[0, 1] = 3.0
    y.masked_fill_(y > 1, 0.5)
    return y * column + before


def scan(x):
    return bridge.differentiable(lambda a: [np.sin(a)], lambda g, a: [g * np.cos(a)], x.T * 2)


FUNCTIONS = {
    "arithmetic": lambda x: (2 - x) * x[0] / (1 + x**2) - x.sub(x[:, :1], alpha=3),
    "powers": lambda x: x.abs() ** x[1] + 2**x + x.exp().rsqrt() + x.exp().sqrt() + x**-3,
    "logarithms": lambda x: x.abs().log() + x.exp().log1p() + x.expm1() + x.abs().log10(),
    "special": lambda x: x.lgamma() + (9 * x.exp()).lgamma() + x.erf() + x.erfc() * x.sin().cos(),
    "pairs": lambda x: torch.logaddexp(x, x[0]) + torch.xlogy(x, x.exp()[1]) + x.maximum(-x[2]),
    "links": lambda x: x.sigmoid() + x.tanh() + F.softplus(x, 2) + F.softplus(30 * x) + x.relu(),
    "logits": lambda x: (
        F.logsigmoid(x)
        + torch.distributions.Bernoulli(logits=x).log_prob(MATRIX[:3, :4].gt(0).double())
    ),
    "choices": lambda x: torch.where((x > 0) & ~(x > 1) | (x < -1), x, x * x) + x.clamp(-0.5, 0.5),
    "casts": lambda x: (x > 0).double() * x + (3 * x).long() + (x > 0).sum(0) * x.floor(),
    "reductions": lambda x: x.sum(0) * x.mean(1, True) + x.amax(-1, True) + x.min() * x.amin(0),
    "running": lambda x: x.cumsum(0) * x.cumsum(-1) + x.sigmoid().cumprod(1),
    "normalising": lambda x: x.softmax(0) + x.log_softmax(-1) * x.logsumexp(0),
    "products": lambda x: (x @ MATRIX).sum(1) * (x @ x[0]) + x[0] @ x[1] + (x @ x.T)[0],
    "batched": lambda x: F.linear(x, MATRIX.T, MATRIX[0]) + (x[:, None] @ x[..., None])[0],
    "views": lambda x: x.T.reshape(2, 6)[:, ::2] * x.diagonal() + (x.T * 2).flatten()[3:6],
    "joins": lambda x: torch.cat([x, F.pad(x[1:], (0, 0, 1, 0), value=2.0).flip(0).tril()]) ** 2,
    "stacks": lambda x: torch.stack([x[1], x[-1].exp2(), torch.special.log_ndtr(9 * x[0])], -1)[
        1::2
    ],
    "look-ups": lambda x: x[ROWS] * x.index_select(0, ROWS) + x.gather(0, ROWS[None, :4]),
    "scatters": lambda x: x.index_add(0, ROWS[:3], x**2) * x[ROWS[:3], ROWS[1:4]][:, None],
    "left to torch": lambda x: x.sort(-1).values * x.atan() + x.max(0).values + x[x.argmax(0)][0],
    "linear algebra": lambda x: torch.linalg.cholesky(x @ x.T + torch.eye(3)),
    "in place": updates_in_place,
    "a scan": scan,
    "small and large": lambda x: (x[..., None] * torch.linspace(0, 1, 999).double()).exp().sum(-1),
}


def with_gradient(function):
    def both(x):
        x = x.detach().requires_grad_()
        y = function(x)
        weights = torch.arange(1.0, y.numel() + 1, dtype=y.dtype).reshape(y.shape)
        return [y.detach(), *torch.autograd.grad((weights * y).sum(), x)]

    return both


def compiled(function, x):
    (held,), run = lowering.lower(trace(function, x)).instance()

    def replay(point):
        held[...] = point.numpy()
        with np.errstate(all="ignore"):
            return run()

    return replay


@pytest.mark.parametrize("small", [1024, 4, 0], ids=["interpreter", "mixed", "numpy"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_values_and_gradients_match_torch_away_from_the_traced_point(name, small, monkeypatch):
    monkeypatch.setattr(lowering, "SMALL", small)
    function = with_gradient(FUNCTIONS[name])
    first, *others = (torch.tensor(x) for x in np.random.default_rng(0).normal(size=(4, 3, 4)))
    replay = compiled(function, first)
    for point in others:
        for got, expected in zip(replay(point), function(point), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-10, atol=1e-11)


@pytest.mark.parametrize(
    "function",
    [lambda x: [x * 2 if x.sum() > 0 else x], lambda x: [x[x > 0].sum()]],
    ids=["branch", "shape"],
)
def test_a_path_that_was_not_recorded_is_refused(function):
    x = torch.tensor([3.0, -1.0], dtype=torch.float64)
    replay = compiled(function, x)
    np.testing.assert_allclose(replay(2 * x)[0], function(2 * x)[0])
    with pytest.raises(OffTrace):
        replay(-x.abs())


def test_small_operations_cost_one_call():
    function = with_gradient(lambda x: FUNCTIONS["normalising"](FUNCTIONS["joins"](x[ROWS[:3]])))
    assert len(lowering.lower(trace(function, torch.ones(3, 4).double())).calls) == 1

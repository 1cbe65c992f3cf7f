"""Maximum-likelihood fits with the decay learnt. Usage: python mle_peer.py DATA.npz

tick cannot learn a decay, and intensify learns one for each pair of types, so both also fit at a
fixed decay inside a search over it, each fit starting from the last.
"""

from common import Clock, load, parse

import json
import sys

import intensify
import numpy as np
from hawkes import multivariate
from scipy.optimize import minimize, minimize_scalar

t, m, T, D = load(parse().npz)
events = [t[m == d] for d in range(D)]
START = np.r_[[len(x) / T / 2 for x in events], np.full(D * D, 0.5 / D)]


def hawkes_rs():
    fit = multivariate.fit(events, T)
    return -fit.negative_log_likelihood, fit.parameters.decay


def intensify_at(x, beta, fit_decay):
    kernels = [[intensify.ExponentialKernel(a, beta) for a in row] for row in x[D:].reshape(D, D)]
    process = intensify.MultivariateHawkes(n_dims=D, mu=list(x[:D]), kernel=kernels)
    value = process.fit(events, T=T, fit_decay=fit_decay).log_likelihood
    weights = [max(kernel.alpha, 1e-8) for row in process.kernel_matrix for kernel in row]
    return value, np.r_[process.mu, weights]


def tick_at(x, beta):
    from tick.hawkes import ModelHawkesExpKernLogLik

    model = ModelHawkesExpKernLogLik(beta).fit([events], T)

    def loss(x):
        value, gradient = model.loss_and_grad(x)
        return len(t) * value, len(t) * gradient

    fit = minimize(loss, x, jac=True, method="L-BFGS-B", bounds=[(1e-8, None)] * len(x))
    return -fit.fun - D * T, fit.x  # tick's loss is relative to a process of rate 1


def searched(fit_at):
    x = START

    def loss(log_beta):
        nonlocal x
        value, x = fit_at(x, np.exp(log_beta))
        return -value

    bounds = np.log(len(t) / T * np.array([0.05, 30]))
    best = minimize_scalar(loss, bounds=bounds, options={"xatol": 1e-3})
    return -best.fun, np.exp(best.x)


FITS = {
    "hawkes-rs": hawkes_rs,
    "intensify, a decay a pair": lambda: (intensify_at(START, 1.0, True)[0], np.nan),
    "intensify, in a search": lambda: searched(lambda x, beta: intensify_at(x, beta, False)),
    "tick, in a search": lambda: searched(tick_at),
}

for name, fit in FITS.items():
    seconds = []
    try:
        while len(seconds) < 3 and sum(seconds) < 2:
            with Clock() as clock:
                value, beta = fit()
            seconds.append(clock.cpu)
    except Exception as error:
        print(f"No result from {name}: {error!r}", file=sys.stderr)
        continue
    print(json.dumps({"name": name, "seconds": min(seconds), "value": value, "beta": beta}))

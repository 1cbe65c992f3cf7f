"""NumPyro NUTS on Ridgecrest by the direct sum. Usage: python etas_peer.py CATALOGUE.npz

The priors are bayestpp's defaults. Only pairs in time order are formed, once.
"""

import json
import os

from common import Clock, ess_rhat, parse

os.environ["XLA_FLAGS"] = "--xla_cpu_multi_thread_eigen=false"
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jax import lax
from numpyro.infer import NUTS

numpyro.enable_x64()
BLOCK = 128  # rows of the triangle of pairs that are cut to one width
NEAR_THE_MODE = {"mu": 3.5, "alpha": 1.8, "c": 0.013, "p": 1.42, "productivity": 0.074}


def make_model(t, size, T):
    scale, blocks = T / len(t), []
    for low in range(0, len(t), BLOCK):
        lag = t[low : low + BLOCK, None] - t[: low + BLOCK]
        blocks.append((np.maximum(lag, 0.0), lag > 0))

    def model():
        mu = numpyro.sample("mu", dist.HalfCauchy(1.0).mask(False))
        numpyro.factor("mu prior", dist.StudentT(3, 0, 0.5 / scale).log_prob(mu))
        alpha = numpyro.sample("alpha", dist.Gamma(2.0, 2.0))
        c = numpyro.sample("c", dist.LogNormal(np.log(0.03 * scale), 2.5))
        p = numpyro.sample("p", dist.LogNormal(np.log(1.1), 0.25))
        k = numpyro.sample("productivity", dist.LogNormal(np.log(0.004), 1.4))
        weight = k * scale ** (p - 1) * jnp.exp(alpha * size)
        events = sum(
            jnp.log(mu + (before * jnp.exp(-p * jnp.log(lag + c))) @ weight[: lag.shape[1]]).sum()
            for lag, before in blocks
        )
        area = weight @ ((T - t + c) ** (1 - p) - c ** (1 - p)) / (1 - p)
        numpyro.factor("events", events - mu * T - area)

    return model


def main():
    args = parse(dense=1)
    file = np.load(args.npz)
    model = make_model(file["t"], file["size"], float(file["T"]))

    def chain(key):  # one compiled program, so that compilation can be timed apart
        kernel = NUTS(
            model,
            dense_mass=bool(args.dense),
            init_strategy=numpyro.infer.init_to_value(values=NEAR_THE_MODE),
            max_tree_depth=(5, 10),  # in warm-up, and after it
        )

        def step(s, _):
            s = kernel.sample(s, (), {})
            return s, (jax.tree.map(jnp.exp, s.z), s.num_steps)

        start = kernel.init(key, args.warmup, None, (), {})
        return lax.scan(step, start, length=args.warmup + args.draws)[1]

    keys = jax.random.split(jax.random.PRNGKey(args.seed), args.chains)
    run = jax.jit(chain).lower(keys[0]).compile()
    with Clock() as fit:
        out = [jax.block_until_ready(run(key)) for key in keys]
    z, steps = jax.tree.map(lambda *x: np.stack(x), *out)
    draws = {name: x[:, args.warmup :] for name, x in z.items()}
    ess = min(ess_rhat(x)[0] for x in draws.values())
    result = {
        "min_ess": ess,
        "fit_wall_s": fit.wall,
        "fit_cpu_s": fit.cpu,
        "sampling_share": steps[:, args.warmup :].sum() / steps.sum(),
        "gradients": int(steps.sum()),
        "mean": {name: x.mean() for name, x in draws.items()},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()

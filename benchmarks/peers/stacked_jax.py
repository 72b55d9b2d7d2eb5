"""The stacked engine's peer: Adam on K networks, as `jit(vmap(scan))` with optax.

Runs in an environment of its own. Reads a shape as JSON and prints microseconds per step. Batch
indices are drawn before the clock starts, which favours this side: nnfit shuffles on the clock.
"""

import json
import sys
import time
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
import optax


def microseconds_per_step(members, sizes, activation, rows, batch, steps):
    rng = np.random.default_rng(0)
    x = jnp.asarray(rng.normal(size=(rows, sizes[0])), jnp.float32)
    y = jnp.sin(x.sum(axis=1, keepdims=True))
    act = {"tanh": jnp.tanh, "relu": jax.nn.relu, "silu": jax.nn.silu}[activation]

    def draw(fan_in, *shape):
        return jnp.asarray(rng.uniform(-1, 1, (members, *shape)) / fan_in**0.5, jnp.float32)

    def loss(layers, x, y):
        for weight, bias in layers[:-1]:
            x = act(x @ weight + bias)
        weight, bias = layers[-1]
        return jnp.mean((x @ weight + bias - y) ** 2)

    def train(layers, lr, batches):
        adam = optax.adam(lr)

        def step(carry, picked):
            layers, state = carry
            data = (x, y) if batch == rows else (x[picked], y[picked])
            updates, state = adam.update(jax.grad(loss)(layers, *data), state)
            return (optax.apply_updates(layers, updates), state), None

        return jax.lax.scan(step, (layers, adam.init(layers)), batches)[0][0]

    layers = [(draw(a, a, b), draw(a, b)) for a, b in pairwise(sizes)]
    drawn = rng.integers(rows, size=(members, steps, 1 if batch == rows else batch))
    arguments = layers, jnp.geomspace(1e-3, 1e-2, members), jnp.asarray(drawn, jnp.int32)
    run = jax.jit(jax.vmap(train))
    seconds = []
    for _ in range(4):  # the first one compiles
        start = time.perf_counter()
        jax.block_until_ready(run(*arguments))
        seconds.append(time.perf_counter() - start)
    return min(seconds[1:]) / steps * 1e6


if __name__ == "__main__":
    print(microseconds_per_step(**json.loads(sys.argv[1])))

"""The MLP tutorial in JAX, with each epoch as one compiled `scan`. python jax_mlp.py SEED"""

import itertools
import sys
import time
from typing import Any

import common
import jax
import jax.numpy as jnp
import numpy as np
import optax

optimizer = optax.adam(0.01)


def forward(layers: Any, x: jax.Array) -> jax.Array:
    for weights, biases in layers[:-1]:
        x = jax.nn.relu(x @ weights + biases)
    return x @ layers[-1][0] + layers[-1][1]


def loss(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(forward(layers, x), y).mean()


@jax.jit
def accuracy(layers: Any, x: jax.Array, y: jax.Array) -> jax.Array:
    return (forward(layers, x).argmax(1) == y).mean()


@jax.jit(donate_argnums=0)
def epoch(state: Any, x: jax.Array, y: jax.Array, order: np.ndarray) -> Any:
    def step(state: Any, rows: jax.Array) -> Any:
        layers, moments = state
        value, gradients = jax.value_and_grad(loss)(layers, x[rows], y[rows])
        updates, moments = optimizer.update(gradients, moments)
        return (optax.apply_updates(layers, updates), moments), value

    return jax.lax.scan(step, state, order)


def main(seed: str) -> None:
    train, validation, test = ((jnp.asarray(x.reshape(-1, 784)), jnp.asarray(y)) for x, y in common.splits())
    random = np.random.default_rng(int(seed))
    started = time.perf_counter()
    layers = [
        [jnp.asarray(random.standard_normal(shape, np.float32)) for shape in ((before, after), after)]
        for before, after in itertools.pairwise((784, 256, 256, 10))
    ]
    state = (layers, jax.jit(optimizer.init)(layers))
    for number in range(15):
        if number:
            float(accuracy(state[0], *validation))
        state, _ = epoch(state, *train, random.permutation(55000).reshape(550, 100))
    jax.block_until_ready(state)
    common.report(time.perf_counter() - started, accuracy(state[0], *test))


if __name__ == "__main__":
    main(*sys.argv[1:])

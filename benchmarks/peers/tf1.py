"""The tutorials in their own idiom, on `tf.compat.v1`: placeholders, a session and `feed_dict`.

python tf1.py mlp|cnn SEED
"""

import sys
import time
from typing import Any

import common
import numpy as np
import tensorflow.compat.v1 as tf


def mlp(images: Any, keep_prob: Any) -> Any:
    x = tf.reshape(images, (-1, 784))
    for units in (256, 256, 10):
        logits = x @ tf.Variable(tf.random_normal((x.shape[1], units))) + tf.Variable(tf.random_normal((units,)))
        x = tf.nn.relu(logits)
    return logits


def cnn(images: Any, keep_prob: Any) -> Any:
    def layer(operation: Any, x: Any, *shape: int) -> Any:
        return operation(x, tf.Variable(tf.truncated_normal(shape, stddev=0.1))) + tf.Variable(tf.fill(shape[-1:], 0.1))

    x = images[..., None]
    for filters in (32, 64):
        x = layer(lambda x, kernel: tf.nn.conv2d(x, kernel, 1, "SAME"), x, 5, 5, x.shape[-1], filters)
        x = tf.nn.max_pool2d(tf.nn.relu(x), 2, 2, "SAME")
    x = tf.nn.relu(layer(tf.matmul, tf.reshape(x, (-1, 3136)), 3136, 1024))
    return layer(tf.matmul, tf.nn.dropout(x, rate=1 - keep_prob), 1024, 10)


def main(name: str, seed: str) -> None:
    network, rate, batch_size, steps = {"mlp": (mlp, 0.01, 100, 8250), "cnn": (cnn, 1e-4, 50, 1000)}[name]
    (x, y), validation, test = common.splits()
    tf.disable_eager_execution()
    tf.set_random_seed(int(seed))
    random, per_epoch = np.random.default_rng(int(seed)), len(y) // batch_size

    started = time.perf_counter()
    images, labels = tf.placeholder(tf.float32, (None, 28, 28)), tf.placeholder(tf.int64, (None,))
    keep_prob = tf.placeholder_with_default(1.0, ())
    logits = network(images, keep_prob)
    loss = tf.reduce_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(labels=labels, logits=logits))
    update = tf.train.AdamOptimizer(rate).minimize(loss)
    accuracy = tf.reduce_mean(tf.cast(tf.equal(tf.argmax(logits, 1), labels), tf.float32))
    with tf.Session() as session:

        def score(x: np.ndarray, y: np.ndarray) -> float:
            feeds = ({images: x[at : at + 500], labels: y[at : at + 500]} for at in range(0, len(y), 500))
            return float(np.mean([session.run(accuracy, feed) for feed in feeds]))

        session.run(tf.global_variables_initializer())
        for step in range(steps):
            if step % per_epoch == 0:
                order = random.permutation(len(y)).reshape(per_epoch, batch_size)
                if step:
                    score(*validation)
            rows = order[step % per_epoch]
            session.run(update, {images: x[rows], labels: y[rows], keep_prob: 0.5})
        common.report(time.perf_counter() - started, score(*test))


if __name__ == "__main__":
    main(*sys.argv[1:])

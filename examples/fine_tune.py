"""Learn new classes from 200 examples: once from nothing, and once from a network that knows other digits.

python -m examples.fine_tune
"""

import numpy as np

import zoo
from zoo import datasets

train, _, test = datasets.load("mnist", batch_size=55_000)
(x, y), (x_test, y_test) = (next(split.as_numpy_iterator()) for split in (train, test))
names = np.array(["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"])

low, high, high_test = y < 5, np.flatnonzero(y >= 5)[:1200], y_test >= 5
old_task = (x[low], names[y[low]])
new_task = ((x[high], names[y[high]]), (x_test[high_test], names[y_test[high_test]]))

teacher = zoo.train("compact", data=old_task, verbose=False)
# Each start has the rate that did best on MNIST's validation split.
starts = {
    "From nothing": {"learning_rate": 0.04},
    "From digits 0 to 4": {"start_from": teacher, "learning_rate": 0.015},
}
for title, start in starts.items():
    for seed in range(3):
        run = zoo.train("compact", data=new_task, examples=200, seed=seed, verbose=False, **start)
        print(f"{title}, seed {seed}: {run.metrics['test']['accuracy']:.1%}")

"""The one call of `fit`. Every run, tuning trial and benchmark goes through it."""

import math
from collections.abc import Sequence

import keras
import tensorflow as tf

from zoo.errors import RunError
from zoo.training import pipelines
from zoo.training.plan import TrainingPlan


def fit_network(
    network: keras.Model,
    plan: TrainingPlan,
    callbacks: Sequence[keras.callbacks.Callback],
    steps: range,
    validation_freq: int | list[int],
) -> keras.callbacks.History:
    """Train a compiled network for `steps`. One Keras epoch is one report interval, and one row of the history."""
    train = pipelines.create_training_dataset(plan, network, steps)
    validation, validation_steps = pipelines.create_scoring_dataset(plan, network, plan.dataset.validation)
    try:
        return network.fit(
            train,
            steps_per_epoch=min(plan.report_interval, len(steps)),
            initial_epoch=steps.start // plan.report_interval,
            epochs=math.ceil(steps.stop / plan.report_interval),
            validation_data=validation,
            validation_steps=validation_steps,
            validation_freq=validation_freq,
            callbacks=list(callbacks),
            shuffle=False,  # the pipeline shuffles
            verbose=0,
        )
    except tf.errors.ResourceExhaustedError, MemoryError:
        raise RunError("Training ran out of memory. Try a smaller --batch-size or smaller layers.") from None


def split_remaining_steps(plan: TrainingPlan, first_step: int) -> list[range]:
    """Return the steps of each call of `fit`. A run that resumes inside an interval finishes it in its own call."""
    boundary = min(first_step + -first_step % plan.report_interval, plan.step_count)
    return [steps for steps in (range(first_step, boundary), range(boundary, plan.step_count)) if steps]

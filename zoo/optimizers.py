"""A quicker Adam, and the one-cycle schedule of the learning rate."""

from typing import Any

import keras
import tensorflow as tf


@keras.saving.register_keras_serializable("zoo")
class Adam(keras.optimizers.Adam):
    """Keras's Adam as one operation for each variable, in place of a dozen that each pass over its memory."""

    def update_step(self, gradient: tf.Tensor, variable: tf.Variable, learning_rate: tf.Tensor) -> None:
        if self.amsgrad or isinstance(gradient, tf.IndexedSlices) or variable.dtype != tf.float32:
            super().update_step(gradient, variable, learning_rate)
            return
        index = self._get_variable_index(variable)
        step = tf.cast(self.iterations, tf.float32) + 1
        beta_1_power, beta_2_power = tf.unstack(tf.pow((self.beta_1, self.beta_2), step))
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=beta_1_power,
            beta2_power=beta_2_power,
            lr=learning_rate,
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )


@keras.saving.register_keras_serializable("zoo")
class OneCycle(keras.optimizers.schedules.LearningRateSchedule):
    """A straight rise to the `peak` over the fraction `warmup` of the `steps`, then a straight fall to zero."""

    def __init__(self, peak: float, steps: int, warmup: float = 0.2) -> None:
        self.peak, self.steps, self.warmup = peak, steps, warmup
        self.rise = max(1, round(warmup * steps))  # the step that has the peak

    def __call__(self, steps_done: Any) -> tf.Tensor:
        step, rise = tf.cast(steps_done, tf.float32) + 1, self.rise
        return self.peak * tf.nn.relu(tf.minimum(step / rise, (self.steps + 1 - step) / (self.steps + 1 - rise)))

    def get_config(self) -> dict[str, Any]:
        return {"peak": self.peak, "steps": self.steps, "warmup": self.warmup}

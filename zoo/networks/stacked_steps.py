"""Run several training steps in one XLA call. Keras makes a call for each step, which slows an MLP by a sixth."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

type Logs = dict[str, Any]
_MAX_STACK_BYTES = 12_000_000  # so that the stacked batches stay in the processor's cache


class StackedSteps:
    """A `train_function`: each call runs `step_count` steps, or as many as there are batches left.

    Only batches of a static shape can be stacked. Any others go to `stock_function`.
    """

    def __init__(self, train_step: Callable[[Any], Logs], step_count: int, stock_function: Callable[..., Logs]) -> None:
        self._train_step, self._step_count, self._stock_function = train_step, step_count, stock_function
        self._batch_spec: Any = None
        self._run_stack: Callable[..., tuple[tf.Tensor, Logs]] | None = None
        self._stack_size = 0

    def __call__(self, iterator: Any) -> Logs:
        if isinstance(iterator, tf.data.Iterator) and iterator.element_spec != self._batch_spec:
            self._batch_spec = iterator.element_spec
            self._run_stack = self._trace_stack() if _has_static_shapes(self._batch_spec) else None
        if not isinstance(iterator, tf.data.Iterator) or self._run_stack is None:
            return self._stock_function(iterator)

        logs = None
        for start in range(0, self._step_count, self._stack_size):
            batch_count, stack_logs = self._run_stack(iterator, min(self._stack_size, self._step_count - start))
            if batch_count == 0:
                break
            logs = stack_logs
        if logs is None:
            raise StopIteration
        return logs

    def _trace_stack(self) -> Callable[..., tuple[tf.Tensor, Logs]] | None:
        specs = tf.nest.flatten(self._batch_spec)
        batch_bytes = sum(spec.dtype.size * spec.shape.num_elements() for spec in specs)
        self._stack_size = max(1, min(_MAX_STACK_BYTES // batch_bytes, self._step_count))
        # Unless it is traced for XLA, the gradient of a `tf.cond` uses operations that XLA lacks.
        step = tf.function(self._train_step, autograph=False, jit_compile=True).get_concrete_function(self._batch_spec)
        if not _has_static_shapes(step.structured_outputs):
            return None

        @tf.function(autograph=False, jit_compile=True)
        def train_on_stack(stacks: list[tf.Tensor], batch_count: tf.Tensor) -> Logs:
            def train_on_batch(index: tf.Tensor, logs: Logs) -> tuple[tf.Tensor, Logs]:
                tensors = [tf.gather(stack, index) for stack in stacks]
                return index + 1, step(tf.nest.pack_sequence_as(self._batch_spec, tensors))

            logs = tf.nest.map_structure(lambda value: tf.zeros(value.shape, value.dtype), step.structured_outputs)
            return tf.while_loop(lambda index, _: index < batch_count, train_on_batch, (0, logs))[1]

        def run_stack(iterator: tf.data.Iterator, limit: tf.Tensor) -> tuple[tf.Tensor, Logs]:
            def append_batch(count: tf.Tensor, batch: Any, stacks: list[tf.TensorArray]) -> tuple[Any, ...]:
                tensors = tf.nest.flatten(batch.get_value())
                stacks = [stack.write(count, tensor) for stack, tensor in zip(stacks, tensors, strict=True)]
                return count + 1, tf.cond(count + 1 < limit, iterator.get_next_as_optional, get_no_batch), stacks

            def get_no_batch() -> tf.experimental.Optional:
                return tf.experimental.Optional.empty(self._batch_spec)

            # XLA compiles once for each shape, so a stack always has its full size. Unwritten batches are zeros.
            stacks = [tf.TensorArray(spec.dtype, self._stack_size, element_shape=spec.shape) for spec in specs]
            state = (0, iterator.get_next_as_optional(), stacks)
            count, _, stacks = tf.while_loop(lambda count, batch, stacks: batch.has_value(), append_batch, state)
            return count, train_on_stack([stack.stack() for stack in stacks], count)

        signature = [tf.data.IteratorSpec(self._batch_spec), tf.TensorSpec((), tf.int32)]
        return tf.function(run_stack, signature, autograph=False)


def _has_static_shapes(structure: Any) -> bool:
    return all(
        isinstance(item, tf.TensorSpec | tf.Tensor) and item.dtype != tf.string and item.shape.is_fully_defined()
        for item in tf.nest.flatten(structure)
    )

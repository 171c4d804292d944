"""The `tf.data` pipelines of a plan: its examples, in the form that its network expects."""

import math

import keras
import numpy as np
import tensorflow as tf

from zoo import datasets, layers
from zoo.data import Split
from zoo.datasets.pipelines import Augmentation, BatchTransform, convert_to_float
from zoo.handwriting import examples as synthetic_examples
from zoo.models import assembly
from zoo.models.spec import get_scoring_batch_size, standardize_targets
from zoo.recipes.recipe import Recipe
from zoo.training import distributed
from zoo.training.plan import TrainingPlan


def create_training_dataset(plan: TrainingPlan, network: keras.Model, steps: range) -> tf.data.Dataset:
    recipe, split = plan.recipe, plan.dataset.train
    if recipe.made_up_digits:
        synthetic = synthetic_examples.of_digits(split, recipe.made_up_digits, recipe.seed)
        split = Split(np.concatenate([split.x, synthetic.x]), np.concatenate([split.y, synthetic.y]))
    arguments = (*encode_split(plan, split), plan.batch_size, recipe.seed, create_augmentation(recipe), steps.start)
    if is_distributed(network):
        return _distribute(plan, network, datasets.repeated(*arguments, pad=True, transform=lambda *batch: batch))
    # A user's network gets an epoch's short last batch as it is, as from any other pipeline.
    pad = len(split.y) % plan.batch_size > 0 and not plan.user_network
    batches = datasets.repeated(*arguments, pad=pad, transform=create_transform(plan, network))
    return batches.take(len(steps))  # Keras would round the last interval up to whole executions


def create_scoring_dataset(
    plan: TrainingPlan, network: keras.Model, split: Split
) -> tuple[tf.data.Dataset, int | None]:
    """Return a split's batches and, if they repeat without end, their number."""
    x, y = encode_split(plan, split)
    max_size = min(
        get_scoring_batch_size(plan.schema) * math.prod(plan.schema.shape) // math.prod(plan.spec.input_shape) or 1,
        len(y),
    )
    # Equal batches have one shape, for which XLA compiles once.
    balanced_size = math.ceil(len(y) / math.ceil(len(y) / max_size))
    batch_size = next((size for size in range(max_size, max_size // 2, -1) if len(y) % size == 0), balanced_size)
    if is_distributed(network):
        batches = datasets.repeated(x, y, batch_size, seed=None, pad=True, transform=lambda *batch: batch)
        batch_count = math.ceil(len(y) / batch_size)
        return _distribute(plan, network, batches, len(y) / batch_count), batch_count
    return datasets.in_order(x, y, batch_size, transform=create_transform(plan, network)), None


def create_augmentation(recipe: Recipe) -> Augmentation | None:
    limits = recipe.distortion
    affine = datasets.RandomAffine(limits.scale, limits.shear, limits.shift, limits.flip)
    if affine != datasets.RandomAffine():  # its own shifts replace the jitter
        return affine
    return datasets.RandomJitter(limits.jitter) if limits.jitter else None


def encode_split(plan: TrainingPlan, split: Split) -> tuple[np.ndarray, np.ndarray]:
    """A regression's target is standardized, so that one learning rate suits any units."""
    spec = plan.spec
    x = split.x if spec.scales_features else plan.schema.to_model_inputs(split.x)
    if plan.schema.classes:
        return x, split.y
    return x, standardize_targets(spec, x, split.y.astype(np.float64)).astype(np.float32)


def create_transform(plan: TrainingPlan, network: keras.Model) -> BatchTransform:
    """Return the function from a batch as it is stored to the batch that `train_step` receives."""
    adapter_layers = assembly.create_adapter_layers(plan.spec, plan.schema)
    preprocessing = () if plan.user_network else network.preprocessing
    scales_bytes = any(isinstance(layer, layers.ByteScaling) for layer in preprocessing)
    # Under a strategy, `fit` averages the first batch over the workers, which cannot reduce uint8.
    accepts_bytes = scales_bytes and not adapter_layers and not is_distributed(network)

    def transform_batch(x: tf.Tensor, y: tf.Tensor, weights: tf.Tensor | None = None) -> tuple[tf.Tensor, ...]:
        if not accepts_bytes:
            x = assembly.apply_layers(adapter_layers, convert_to_float(x))
        if plan.has_class_sample_weights:
            weights = tf.gather(plan.class_weights, y) * (1.0 if weights is None else weights)
        if plan.spec.label_format == "one_hot":
            y = tf.one_hot(y, plan.schema.outputs)
        elif plan.spec.label_format == "column":
            y = tf.cast(y[:, None], tf.float32)
        return (x, y) if weights is None else (x, y, weights)

    return transform_batch


def is_distributed(network: keras.Model) -> bool:
    return network.distribute_strategy.num_replicas_in_sync > 1


def _distribute(
    plan: TrainingPlan, network: keras.Model, batches: tf.data.Dataset, mean_batch_size: float | None = None
) -> tf.data.Dataset:
    # Keras's default reduction divides by the number of rows, padding included, so the weights must make up for that.
    divides_by_rows = plan.uses_compiled_loss or plan.spec.has_custom_step or plan.has_class_sample_weights
    normalize = divides_by_rows and (plan.uses_compiled_loss or plan.recipe.loss_reduction == "mean")
    transform = create_transform(plan, network)
    return distributed.shard_batches(batches, network.distribute_strategy, transform, normalize, mean_batch_size)

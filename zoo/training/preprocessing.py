"""Create the layers of a recipe's `preprocessing`, adapted to the training split."""

import math

import keras
import numpy as np

from zoo import layers, runs
from zoo.errors import InputError
from zoo.initializers import Whitening
from zoo.models import assembly
from zoo.networks.config import list_layers
from zoo.runs import model_files
from zoo.training.plan import TrainingPlan

_SAMPLE_VALUES = 2_000_000  # 2,551 MNIST images, which take a hundredth of a second to measure
_MIN_SAMPLE_SIZE = 200
_WHITENING_SAMPLE_SIZE = 500


def create_preprocessing_layers(plan: TrainingPlan) -> list[keras.Layer]:
    recipe = plan.recipe
    if plan.schema.kind == "images":
        # Convolutions take so much longer than the conversion that they gain nothing from uint8 batches.
        stack = [] if plan.user_network or recipe.filters else [layers.ByteScaling(name="byte_scaling")]
        if recipe.preprocessing != "none":
            stack.append(layers.Centering(name="centering"))
            stack[-1].adapt(_sample_inputs(plan))
        return stack
    if recipe.preprocessing != "bins":
        return []
    if plan.preprocessing_configs:
        return keras.saving.deserialize_keras_object(list(plan.preprocessing_configs), safe_mode=True)
    soft_clip = layers.SoftClip(name="soft_clip")
    if recipe.start_from:  # the trained weights fit only the trained model's bins
        trained = model_files.load_network(runs.find_model(recipe.start_from), plan.user_network)
        for layer in list_layers(trained):
            if isinstance(layer, layers.PiecewiseLinear):
                return [soft_clip, layers.PiecewiseLinear.from_config(layer.get_config())]
    bins = layers.PiecewiseLinear(name="bins")
    bins.adapt(np.asarray(soft_clip(_sample_inputs(plan))))
    return [soft_clip, bins]


def whiten_first_convolution(network: keras.Model, plan: TrainingPlan) -> None:
    """Initialize the first convolution from the patches of the training images, as that layer receives them."""
    convolution = next((layer for layer in network.layers if isinstance(layer, keras.layers.Conv2D)), None)
    images = _sample_inputs(plan, _WHITENING_SAMPLE_SIZE)
    if convolution and hasattr(network, "inputs"):
        images = keras.Model(network.inputs, convolution.input)([images])
    elif convolution and plan.recipe.base_network:  # a subclass with `tf` operations has no graph of its layers
        stack = [*network.preprocessing, *getattr(network, "stack", [convolution])]
        images = assembly.apply_layers(stack[: stack.index(convolution)], images)
    else:
        raise InputError("whitening needs a convolution, in a Sequential, a functional model or a Network.")
    convolution.kernel.assign(Whitening(np.asarray(images))(convolution.kernel.shape))


def _sample_inputs(plan: TrainingPlan, max_count: int | None = None) -> np.ndarray:
    """Return some training examples as the network receives them."""
    x = plan.dataset.train.x
    count = max(_SAMPLE_VALUES // math.prod(plan.spec.input_shape), _MIN_SAMPLE_SIZE)
    sample = (x if len(x) <= count else x[np.random.default_rng(0).choice(len(x), count, replace=False)])[:max_count]
    sample = sample / np.float32(255) if sample.dtype == np.uint8 else sample
    return np.asarray(assembly.apply_layers(assembly.create_adapter_layers(plan.spec, plan.schema), sample))

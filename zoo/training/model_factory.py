"""Create a plan's network, with the weights that its seed gives."""

import keras
import numpy as np

from zoo.errors import unknown
from zoo.layers.device import on_gpu
from zoo.models import construction, flattening
from zoo.networks.config import list_layers, set_dtype_policy
from zoo.recipes import catalog
from zoo.recipes.recipe import Recipe
from zoo.system import hardware
from zoo.system.random_state import seed_generators
from zoo.training import fine_tuning, preprocessing
from zoo.training.plan import TrainingPlan


def build_network(plan: TrainingPlan) -> keras.Model:
    """Return the built network, adapted to the training split, with the recipe's precision and frozen layers."""
    recipe, spec = plan.recipe, plan.spec
    preprocessing_layers = preprocessing.create_preprocessing_layers(plan)  # loading a model draws random numbers
    with seed_generators(recipe.seed):
        network = instantiate_network(plan, preprocessing_layers)
        if plan.user_network:
            network(np.zeros((1, *spec.input_shape), np.float32), training=False)
        else:
            network.build((None, *spec.input_shape))
        if recipe.whitening:
            preprocessing.whiten_first_convolution(network, plan)
    if choose_precision(recipe) == "bfloat16":
        set_dtype_policy(network, "mixed_bfloat16", fine_tuning.find_head(network, spec))
    layers = {layer.name: layer for layer in list_layers(network)}
    for name in recipe.frozen:
        if name not in layers:
            raise unknown("layer in frozen", name, layers)
        layers[name].trainable = False
    if recipe.freeze:
        head = fine_tuning.find_head(network, spec)
        for layer in flattening.list_weighted_layers(network, spec.input_shape):
            if layer is head or head not in list_layers(layer):
                layer.trainable = layer is head
            else:  # freezing a parent of the head would freeze the head too
                for weight in flattening.get_own_weights(layer):
                    weight.trainable = False
    return network


def instantiate_network(plan: TrainingPlan, preprocessing_layers: list[keras.Layer]) -> keras.Model:
    recipe, schema = plan.recipe, plan.schema
    zoo_arguments = construction.get_zoo_arguments(recipe, schema, preprocessing_layers)
    if plan.user_network is None:
        return construction.get_network_class(recipe.network)(**zoo_arguments)
    input_shape = (*recipe.image_dimensions, schema.shape[2]) if recipe.image_dimensions else schema.shape
    base_arguments = zoo_arguments if recipe.base_network else None
    return construction.create_user_network(
        plan.user_network, recipe.arguments, schema.outputs, input_shape, base_arguments
    )


def choose_precision(recipe: Recipe) -> str:
    """Resolve "auto" for the device that trains. Only a CPU is known to gain from bfloat16 on networks this small."""
    if recipe.precision != "auto":
        return recipe.precision
    is_faster = catalog.entry(recipe.network).gains_from_bfloat16 and hardware.has_bfloat16() and not on_gpu()
    return "bfloat16" if is_faster else "float32"

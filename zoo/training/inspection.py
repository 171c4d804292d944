"""Before a run exists, build a trial copy of its network, and record in the plan what that network needs."""

import dataclasses
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from msgspec.structs import replace

from zoo.data import Source
from zoo.errors import InputError, unknown
from zoo.models import construction, copying, probing
from zoo.models.spec import LabelFormat, NetworkSpec
from zoo.models.user_code import UserNetwork
from zoo.networks import Network
from zoo.networks.config import list_layers
from zoo.recipes.recipe import ARCHITECTURE, LOSS_SETTINGS, OPTIMIZER_SETTINGS, Recipe
from zoo.system.random_state import seed_generators
from zoo.training import compilation, fine_tuning, model_factory, pipelines, preprocessing
from zoo.training.plan import TrainingPlan

_BATCH_SIZE = 13  # an unusual width, so that a tensor of (13, 13) is most likely an accidental broadcast
# These only rescale with the target, so a network that minimizes them may learn a standardized one.
_SCALE_FREE_NAMES = ("mse", "mean_squared_error", "mae", "mean_absolute_error", "root_mean_squared_error", "r2_score")
_OPAQUE_OPS = ("While", "PyFunc", "PartitionedCall")  # whose cost is unknown


def find_base_network(user_network: UserNetwork, overrides: Mapping[str, object]) -> str | None:
    has_arguments = any(
        name.partition(".")[0] not in Recipe.__struct_fields__ or name in (*ARCHITECTURE, "arguments")
        for name in overrides
    )
    with seed_generators(0):
        return construction.find_base_network(user_network, has_arguments)


def find_declared_image_size(recipe: Recipe, user_network: UserNetwork, source: Source) -> tuple[int, ...] | None:
    """Return the height and width that the network declares, so that image files are read at that size."""
    if recipe.base_network:
        return None
    part = next(iter(source.parts.values()))
    shape = part.inputs.infer_schema(np.arange(len(part.y))).shape
    with seed_generators(0):
        network = construction.create_user_network(user_network, recipe.arguments, len(source.classes or [0]), shape)
    declared = probing.get_declared_shape(network)
    image_shape = probing.infer_image_shape(declared, shape) if declared else None
    return image_shape[:2] if image_shape and image_shape[:2] != shape[:2] else None


def inspect_network(plan: TrainingPlan, check_weights: bool = True) -> TrainingPlan:
    """Return the plan with a complete spec. Raise an InputError if the network cannot be trained on the data."""
    with seed_generators(plan.recipe.seed):
        if plan.recipe.loss:
            plan = dataclasses.replace(plan, spec=_check_named_loss(plan))
        if plan.user_network:
            plan = _inspect_user_network(plan, plan.user_network)
        if check_weights and (plan.recipe.start_from or plan.recipe.frozen):
            fine_tuning.load_starting_weights(model_factory.build_network(plan), plan)
    return plan


def _check_named_loss(plan: TrainingPlan) -> NetworkSpec:
    name = str(plan.recipe.loss)
    names = [name for name, value in vars(keras.losses).items() if name.islower() and callable(value)]
    names = [*(set(names) - {"get", "serialize", "deserialize", "ctc", "circle"}), "mse", "mae", "mape", "msle", "kld"]
    if name not in names:
        raise unknown("loss", name, sorted(names))
    if plan.schema.classes:
        return plan.spec
    if any(word in name for word in ("crossentropy", "hinge", "kl", "cosine", "dice", "tversky")):
        raise InputError(f"loss={name} needs classes, and {plan.recipe.data} is a regression. Use mse, mae or huber.")
    if name in (*_SCALE_FREE_NAMES, "huber", "log_cosh"):
        return plan.spec
    return probing.use_raw_target(plan.spec, f"the loss {name} depends on its units")


def _inspect_user_network(plan: TrainingPlan, user_network: UserNetwork) -> TrainingPlan:
    recipe, initial_spec = plan.recipe, plan.spec

    def create_network() -> keras.Model:
        return model_factory.instantiate_network(plan, preprocessing.create_preprocessing_layers(plan))

    network, spec = probing.probe_network(create_network, user_network, initial_spec, plan.schema)
    if not (network.trainable_weights or recipe.freeze):
        raise InputError(f"{user_network.label} has no trainable weights. Set `trainable = True` on a layer.")
    if probing.is_random_at_inference(network, spec):
        raise InputError(
            f"{user_network.label} returns other outputs for the same input with training=False, so it cannot be "
            "scored. Replace `training=True` in its call of a layer by the `training` argument of `call`."
        )
    if plan.schema.kind == "images" and (recipe.pixel_range or recipe.start_from):
        reason = "pixel_range says" if recipe.pixel_range else "its weights were trained on those"
        spec = probing.override_pixel_range(spec, initial_spec.pixel_range, initial_spec.centers_pixels, reason)
    stock_steps = [(base.train_step, base.test_step) for base in (keras.Model, Network)]
    network_class = type(network)
    spec = replace(
        spec,
        has_custom_step=(network_class.train_step, network_class.test_step) not in stock_steps,
        has_custom_validation=network_class.test_step not in (keras.Model.test_step, Network.test_step)
        or network_class.metrics is not keras.Model.metrics,
    )
    compiled = copying.get_compile_arguments(network)
    recipe, spec = _adopt_compile_arguments(compiled, recipe, spec)
    plan = dataclasses.replace(plan, recipe=recipe, spec=spec)
    return dataclasses.replace(plan, spec=_probe_train_step(network, plan, user_network, compiled))


def _adopt_compile_arguments(compiled: dict[str, Any], recipe: Recipe, spec: NetworkSpec) -> tuple[Recipe, NetworkSpec]:
    """Reduce `from_compile` to the settings that the user's call of `compile` does replace, and describe them."""
    adopted, optimizer, loss = list[str](), compiled.get("optimizer"), compiled.get("loss")
    if optimizer is not None:
        explicit = [name for name in OPTIMIZER_SETTINGS if name not in recipe.from_compile]
        note = f"its compiled {type(optimizer).__name__} is replaced by the recipe's {recipe.optimizer}"
        if "optimizer" not in explicit:
            adopted += [name for name in OPTIMIZER_SETTINGS if name not in explicit]
            overrides = ", ".join(f"{name}={getattr(recipe, name)}" for name in explicit)
            note = f"uses its compiled {_describe_optimizer(optimizer)}" + (
                f", overridden by {overrides}" if explicit else ""
            )
        spec = probing.add_note(spec, note)
    names = []
    if loss is not None:
        names = [compilation.get_metric_name(item) for item in keras.tree.flatten(loss)]
        if set(LOSS_SETTINGS) <= set(recipe.from_compile):
            adopted += LOSS_SETTINGS
            spec = probing.add_note(spec, f"minimizes its compiled loss {names[0]}{_check_from_logits(loss, spec)}")
        else:
            spec = probing.add_note(spec, f"its compiled loss {names.pop()} is replaced by the recipe's")
    metrics = keras.tree.flatten([compiled.get("metrics") or [], compiled.get("weighted_metrics") or []])
    if metrics and recipe.from_compile:
        names += map(compilation.get_metric_name, metrics)
        spec = replace(spec, uses_compiled_metrics=True)
    if not spec.activation and (name := next((name for name in names if name not in _SCALE_FREE_NAMES), None)):
        spec = probing.use_raw_target(spec, f"{name} depends on its units")
    return replace(recipe, from_compile=tuple(adopted)), spec


def _describe_optimizer(optimizer: keras.Optimizer) -> str:
    """Return its class, its learning rate, and the arguments that differ from the defaults."""
    arguments = []
    with suppress(NotImplementedError, TypeError):  # a custom schedule or optimizer may have no config
        defaults = type(optimizer)().get_config()
        for name, value in optimizer.get_config().items():
            if name == "learning_rate" or (name != "name" and value != defaults.get(name)):
                text = value["class_name"] if isinstance(value, dict) else value  # a schedule's config is a dict
                arguments.append(f"{name}={text:.4g}" if isinstance(text, float) else f"{name}={text}")
    return f"{type(optimizer).__name__}({', '.join(arguments)})"


def _check_from_logits(loss: Any, spec: NetworkSpec) -> str:
    """Return a warning if one of Keras's cross-entropies receives logits that it takes for probabilities."""
    is_stock = isinstance(loss, str) or getattr(loss, "__module__", "").startswith("keras.")
    if not (is_stock and spec.activation == "linear" and "crossentropy" in compilation.get_metric_name(loss)):
        return ""
    from_logits = isinstance(loss, keras.Loss) and loss.get_config().get("from_logits")
    return "" if from_logits else ", which expects probabilities and needs from_logits=True"


def _probe_train_step(
    network: keras.Model, plan: TrainingPlan, user_network: UserNetwork, compiled: dict[str, Any]
) -> NetworkSpec:
    """Trace `train_step` to find the form of the labels that it takes, and whether it suits XLA."""
    specs = [replace(plan.spec, label_format=label_format) for label_format in _list_label_formats(plan, compiled)]
    if plan.recipe.eager or compiled.get("run_eagerly"):  # the step may need concrete tensors
        return specs[0]
    outcomes: list[NetworkSpec | InputError] = []
    for spec in specs:
        try:
            with user_network.report_errors(f"{user_network.label} fails in its training step"):
                if compiled:
                    network.compile(**copying.reset_compile_arguments(compiled))
                step, batch_spec = _trace_train_step(network, dataclasses.replace(plan, spec=spec))
        except InputError as error:
            hint = " With class_weights or several replicas, a batch is (x, y, sample_weight)."
            outcomes.append(InputError(f"{error}{hint}") if "too many values to unpack" in str(error) else error)
            continue
        ops = step.get_concrete_function(batch_spec).graph.get_operations()
        is_opaque = any(word in op.type for op in ops for word in _OPAQUE_OPS)
        spec = replace(spec, max_steps_per_execution=1 if is_opaque else 64)
        is_long = compilation.should_use_xla(network, dataclasses.replace(plan, spec=replace(spec, supports_xla=True)))
        spec = replace(spec, supports_xla=is_long and not is_opaque and _supports_xla(network, step, batch_spec, ops))
        if not any(
            tensor.shape.rank == 2 and tuple(tensor.shape) == (_BATCH_SIZE,) * 2 for op in ops for tensor in op.outputs
        ):
            return spec
        outcomes.append(spec)
    outcome = next((outcome for outcome in outcomes if isinstance(outcome, NetworkSpec)), outcomes[0])
    if isinstance(outcome, InputError):
        raise outcome
    return outcome


def _list_label_formats(plan: TrainingPlan, compiled: dict[str, Any]) -> list[LabelFormat]:
    if math.prod(plan.spec.output_shape) == 1:
        return ["index", "column"]
    if compiled.get("loss") is None or not (plan.uses_compiled_loss or plan.spec.uses_compiled_metrics):
        return ["index", "one_hot"]
    loss = keras.losses.get(keras.tree.flatten(compiled["loss"])[0])
    definition = loss if hasattr(loss, "__name__") else type(loss)
    if definition.__module__.startswith("keras.") and "sparse" not in definition.__name__.lower():
        return ["one_hot"]
    return ["index", "one_hot"]


def _trace_train_step(network: keras.Model, plan: TrainingPlan) -> tuple[Any, Any]:
    compilation.compile_network(network, plan)
    x, y = pipelines.encode_split(plan, plan.dataset.train.take(np.zeros(_BATCH_SIZE, int)))
    weights = [tf.ones(_BATCH_SIZE)] if plan.recipe.devices > 1 else []
    batch = pipelines.create_transform(plan, network)(tf.constant(x), tf.constant(y), *weights)
    batch_spec = tf.nest.map_structure(tf.TensorSpec.from_tensor, batch)
    step = tf.function(network.train_step, autograph=False)
    logs = step.get_concrete_function(batch_spec).structured_outputs
    if not isinstance(logs, dict):
        raise InputError(
            f"{plan.recipe.network}'s train_step must return a dict of metrics. Received: {type(logs).__name__}."
        )
    return step, batch_spec


def _supports_xla(network: keras.Model, step: Any, batch_spec: Any, ops: list[tf.Operation]) -> bool:
    for op in ops:
        # XLA would drop a print or an assertion, and ignore the seed of a stateful random operation.
        has_side_effects = op.op_def.is_stateful and not any(word in op.type for word in ("Var", "Resource"))
        if has_side_effects or "Conv" in op.type or "Pool" in op.type:
            return False
    if not all(layer.supports_jit for layer in (network, *list_layers(network))):
        return False
    try:
        traced = step.get_concrete_function(batch_spec)
        compiled_step = tf.function(lambda batch: traced(batch), autograph=False, jit_compile=True)
        compiled_step.experimental_get_compiler_ir(batch_spec)(stage="hlo")
    except ValueError, tf.errors.OpError:  # XLA lacks an operation
        return False
    return True

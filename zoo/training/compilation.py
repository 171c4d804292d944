"""Choose the arguments of `compile`: from the recipe or, where the user compiled the network, from theirs."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import tensorflow as tf

from zoo import losses, metrics, optimizers
from zoo.layers.device import on_gpu, on_onednn
from zoo.models import copying, flattening
from zoo.recipes.recipe import OPTIMIZER_SETTINGS
from zoo.training.pipelines import is_distributed
from zoo.training.plan import TrainingPlan

# Of one execution, which then takes under a second on a laptop, so that Ctrl-C and the progress bar are prompt.
_MAX_MULTIPLICATIONS = 4e10
_MAX_STEPS_PER_EXECUTION = 2048
_BATCH_HOOKS = (
    *("on_batch_begin", "on_batch_end", "on_train_batch_begin", "on_train_batch_end"),
    *("on_test_batch_begin", "on_test_batch_end"),
)
_CROSSENTROPY_NAMES = (None, "sparse_categorical_crossentropy", "categorical_crossentropy", "binary_crossentropy")


def compile_network(
    network: keras.Model, plan: TrainingPlan, user_callbacks: Sequence[keras.callbacks.Callback] = ()
) -> None:
    """Compile the network, and create the variables of its optimizer and metrics, so that a checkpoint can set them."""
    compiled = copying.get_compile_arguments(network)
    unweighted_metrics, weighted_metrics = create_metrics(plan, compiled, is_distributed(network))
    run_eagerly = plan.recipe.eager or bool(compiled.get("run_eagerly"))
    # Under a strategy, Keras's loop over several steps fails.
    is_eager_or_distributed = run_eagerly or is_distributed(network)
    needs_single_steps = is_eager_or_distributed or any(map(has_batch_hooks, user_callbacks))
    network.compile(
        optimizer=create_optimizer(plan, compiled.get("optimizer")),
        loss=compiled["loss"] if plan.uses_compiled_loss else create_loss(plan),
        loss_weights=compiled.get("loss_weights") if plan.uses_compiled_loss else None,
        metrics=unweighted_metrics,
        weighted_metrics=weighted_metrics,
        run_eagerly=run_eagerly,
        steps_per_execution=1 if needs_single_steps else choose_steps_per_execution(network, plan),
        jit_compile=not is_eager_or_distributed and should_use_xla(network, plan),
    )
    network.optimizer.build(network.trainable_weights)
    if not is_distributed(network):  # under a strategy, `fit` does this itself
        label_shapes = {"index": (1,), "column": (1, 1), "one_hot": (1, plan.schema.outputs)}
        y, y_pred = tf.zeros(label_shapes[plan.spec.label_format]), tf.zeros((1, *plan.spec.output_shape))
        keras.Model.compute_metrics(network, None, y, y_pred)


def create_optimizer(plan: TrainingPlan, compiled: keras.Optimizer | None = None) -> keras.Optimizer:
    recipe = plan.recipe
    if compiled is not None and "optimizer" in recipe.from_compile:
        return _override_optimizer(compiled, plan)
    name = recipe.optimizer
    arguments: dict[str, Any] = {"name": name, "weight_decay": recipe.weight_decay or None, "clipnorm": recipe.clipnorm}
    if name in ("adam", "adamw", "adamax", "nadam", "lamb"):
        arguments |= {"beta_1": recipe.betas[0], "beta_2": recipe.betas[1], "epsilon": recipe.epsilon}
    if name in ("adamw", "muon"):
        arguments["weight_decay"] = recipe.weight_decay  # they reject None
    if recipe.momentum is not None:
        arguments["momentum" if name in ("sgd", "rmsprop", "muon") else "beta_1"] = recipe.momentum
    optimizer_class = optimizers.Adam if name == "adam" else type(keras.optimizers.get(name))
    return optimizer_class(create_learning_rate(plan, recipe.learning_rate, recipe.schedule), **arguments)


def create_learning_rate(plan: TrainingPlan, rate: float, schedule: str) -> float | optimizers.OneCycle:
    return optimizers.OneCycle(rate, plan.step_count, plan.recipe.warmup) if schedule == "one-cycle" else rate


def create_loss(plan: TrainingPlan) -> keras.Loss:
    recipe, activation = plan.recipe, plan.spec.activation
    # Dividing by the sum of the sample weights ignores padding, but would cancel class weights among them.
    reduction = "sum_over_batch_size" if plan.has_class_sample_weights else "mean_with_sample_weight"
    reduction = "sum" if recipe.loss_reduction == "sum" else reduction
    if activation is None:
        return losses.RegressionLoss(recipe.loss or "mse", reduction=reduction)
    arguments: dict[str, Any] = {
        "label_smoothing": recipe.label_smoothing,
        "class_weights": None if plan.has_class_sample_weights else plan.class_weights,
        "activation": activation,
        "reduction": reduction,
    }
    if recipe.loss in _CROSSENTROPY_NAMES[:3] or (recipe.loss in _CROSSENTROPY_NAMES and plan.schema.outputs == 2):
        return losses.SmoothedCrossentropy(**arguments)
    return losses.OneHotLoss(str(recipe.loss), **arguments)


def create_metrics(plan: TrainingPlan, compiled: dict[str, Any], is_padded: bool) -> tuple[list[Any], list[Any]]:
    """Return `metrics` and `weighted_metrics`: the plain loss, the accuracy or the error, and the user's own."""
    unweighted, weighted = list[Any](), list[Any]()
    if plan.spec.uses_compiled_metrics:
        unweighted, weighted = (
            keras.tree.flatten(compiled.get(name) or []) for name in ("metrics", "weighted_metrics")
        )
    user_names = {get_metric_name(metric) for metric in unweighted + weighted}
    activation, class_weights = plan.spec.activation, plan.class_weights or []
    if activation and plan.has_class_sample_weights:  # which the accuracy must undo
        plain_loss = metrics.Crossentropy(activation)
        score = metrics.Accuracy(activation, [1 / weight for weight in class_weights])
    elif activation:
        plain_loss, score = metrics.Crossentropy(activation, plan.class_weights), metrics.Accuracy(activation)
    else:
        plain_loss, score = keras.metrics.MeanSquaredError("mse"), keras.metrics.MeanAbsoluteError("mae")
    if score.name not in user_names:
        weighted.insert(0, score)
    if plain_loss.name not in user_names:
        weighted.insert(0, plain_loss)
    return ([], weighted + unweighted) if is_padded else (unweighted, weighted)


def get_metric_name(metric: Any) -> str:
    return metric if isinstance(metric, str) else getattr(metric, "name", None) or getattr(metric, "__name__", "")


def choose_steps_per_execution(network: keras.Model, plan: TrainingPlan) -> int:
    """Return the largest affordable divisor of the report interval. The choice changes only the speed."""
    multiplications = 3 * plan.batch_size * flattening.count_multiplications(network, plan.spec.input_shape)
    affordable_count = int(_MAX_MULTIPLICATIONS / multiplications)
    limit = min(affordable_count, plan.spec.max_steps_per_execution)
    divisors = [count for count in range(1, _MAX_STEPS_PER_EXECUTION + 1) if plan.report_interval % count == 0]
    chosen = max((count for count in divisors if count <= limit), default=1)
    # A prime interval would get a Python call for each step, so allow it a longer execution, if its cost is known.
    if chosen < limit / 8 and not plan.user_network:
        return next((count for count in divisors if limit < count <= 2 * affordable_count), chosen)
    return chosen


def should_use_xla(network: keras.Model, plan: TrainingPlan) -> bool:
    """On a CPU, XLA speeds up dense layers and slows convolutions. Beside oneDNN, only a long run repays compiling."""
    is_suitable = plan.spec.supports_xla if plan.user_network else not plan.recipe.filters
    parameter_count = sum(math.prod(weight.shape) for weight in network.trainable_weights)
    is_long = plan.step_count >= 2000 or parameter_count * plan.step_count * plan.batch_size >= 6e10
    return is_suitable and not on_gpu() and (is_long or not on_onednn())


def has_batch_hooks(callback: keras.callbacks.Callback) -> bool:
    """Tell whether a callback acts on batches. Some of Keras's own define the hooks, but use them only on request."""
    stock, idle_class = keras.callbacks, keras.callbacks.Callback
    if isinstance(callback, stock.TensorBoard) and callback.update_freq == "epoch" and not callback._should_trace:
        idle_class = stock.TensorBoard
    for saving_class in (stock.ModelCheckpoint, stock.BackupAndRestore):
        if isinstance(callback, saving_class) and callback.save_freq == "epoch":
            idle_class = saving_class
    return any(
        getattr(getattr(callback, hook), "__func__", None) is not getattr(idle_class, hook) for hook in _BATCH_HOOKS
    )


def _override_optimizer(optimizer: keras.Optimizer, plan: TrainingPlan) -> keras.Optimizer:
    """Return the user's optimizer, with the settings that they also gave explicitly."""
    recipe = plan.recipe
    explicit = set(OPTIMIZER_SETTINGS) - set(recipe.from_compile)
    if not explicit:
        return optimizer
    config = optimizer.get_config()
    if explicit & {"learning_rate", "schedule"}:
        is_kept = "learning_rate" not in explicit and isinstance(config["learning_rate"], float)
        rate = config["learning_rate"] if is_kept else recipe.learning_rate
        config["learning_rate"] = create_learning_rate(
            plan, rate, recipe.schedule if "schedule" in explicit else "constant"
        )
    changes: dict[str, dict[str, Any]] = {
        "weight_decay": {"weight_decay": recipe.weight_decay},
        "clipnorm": {"clipnorm": recipe.clipnorm, "clipvalue": None, "global_clipnorm": None},
        "epsilon": {"epsilon": recipe.epsilon},
        "betas": {"beta_1": recipe.betas[0], "beta_2": recipe.betas[1]},
        "momentum": {"momentum" if "momentum" in config else "beta_1": recipe.momentum},
    }
    for setting in (name for name in changes if name in explicit):
        config |= {name: value for name, value in changes[setting].items() if name in config}
    return type(optimizer).from_config(config)

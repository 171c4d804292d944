"""The end of a run: score the test split, for the first and only time, and save the model and the plots."""

import platform
import time
from pathlib import Path
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from zoo import runs
from zoo.errors import RunError
from zoo.layers.device import on_gpu
from zoo.models import assembly, flattening
from zoo.networks.config import list_layers, set_dtype_policy
from zoo.runs import embeddings, model_files, plots, scores
from zoo.system import files, hardware
from zoo.system.events import COMBINED, EventWriter
from zoo.training import calibration, callbacks, compilation, fine_tuning, model_factory, pipelines
from zoo.training.plan import TrainingPlan
from zoo.training.recording import STANDARD_COLUMNS, Checkpointer
from zoo.version import __version__

_PLOTTED_EXAMPLES = 30
_VERIFIED_EXAMPLES = 8


def store_results(
    plan: TrainingPlan, network: keras.Model, checkpointer: Checkpointer, plotter: plots.Plotter, start_time: float
) -> tuple[keras.Model, dict[str, Any]]:
    """Complete the run's directory. Return the assembled model, and the content of metrics.json."""
    recipe, dataset, schema = plan.recipe, plan.dataset, plan.schema
    directory, progress = checkpointer.directory, checkpointer.progress
    environment = _describe_environment(plan, network)
    plotter.draw(directory, "learning_curves", progress.history, plan.steps_per_epoch)
    final_checkpoint = checkpointer.capture_checkpoint([])  # written only if saving the model fails
    if pipelines.is_distributed(network):  # a copy on one device needs no other worker
        network, distributed_network = model_factory.build_network(plan), network
        flattening.copy_weights(distributed_network, network)
        compilation.compile_network(network, plan)
    custom_metrics = _evaluate_custom_metrics(plan, network, progress.history[-1])
    if schema.kind == "images":
        _plot_inputs(plan, network, directory, plotter)
    if recipe.precision == "bfloat16":
        set_dtype_policy(network, "float32")

    model = assembly.assemble_model(network, plan.spec, schema)
    assembly.compile_for_evaluation(model, schema)
    predict = assembly.Predictor(model, schema)
    validation_outputs, calibration_fields = predict(dataset.validation.x), {}
    if recipe.calibrate and schema.classes:
        temperature = calibration.fit_temperature(validation_outputs, dataset.validation.y, plan.class_weights)
        assembly.set_temperature(model, temperature)
        validation_outputs = validation_outputs / temperature
        calibration_fields = {"temperature": temperature, "temperature_in": "output"}
    test_outputs = predict(dataset.test.x)
    plots.draw_results(plotter, directory, dataset, test_outputs, predict)
    metrics = {
        "format": runs.FORMAT,
        "network": recipe.network,
        "recipe": recipe.name,
        "seed": recipe.seed,
        "parameters": network.count_params(),
        "steps": progress.step,
        "validation": scores.score(validation_outputs, dataset.validation.y, schema),
        "test": scores.score(test_outputs, dataset.test.y, schema),
        "baseline": scores.baseline(dataset),
        **calibration_fields,
    }
    if recipe.score_train:
        metrics["train"] = scores.score(predict(dataset.train.x), dataset.train.y, schema)
    for split, values in custom_metrics.items():
        metrics[split] = metrics.get(split, {}) | {
            name: values[name] for name in values if name not in metrics.get(split, {})
        }
    if checkpointer.early_stopping and checkpointer.early_stopping.restore_best_weights:
        metrics["best_step"] = checkpointer.early_stopping.best_epoch
    if notes := _diagnose_batch_normalization(network, progress.step):
        metrics["notes"] = notes

    try:
        model_files.save_model(model, directory, plan.spec, schema, plan.user_network)
        inputs = schema.to_model_inputs(dataset.test.x[:_VERIFIED_EXAMPLES])
        inputs = inputs / np.float32(255) if inputs.dtype == np.uint8 else inputs
        model_files.verify_saved_model(directory, plan.user_network, inputs, test_outputs[:_VERIFIED_EXAMPLES])
    except RunError:
        progress.is_complete = True
        checkpointer.write_checkpoint(final_checkpoint)
        raise
    is_combined = runs.is_best_run(directory)
    writer = EventWriter(directory / (COMBINED if is_combined else "test"))
    _write_test_events(writer, metrics, f"{runs.BEST_RUN}/test_" if is_combined else "")
    embeddings.write_embeddings(network, plan.spec, schema, dataset.test, test_outputs, writer.directory)
    for path in plotter.finished():
        if path.stem != "learning_curves":  # TensorBoard has its own charts for those
            writer.write_image(path, progress.step)
    metrics["seconds"] = {"train": progress.seconds, "total": time.perf_counter() - start_time}
    metrics["environment"] = environment
    files.write_json(directory / runs.METRICS, metrics)
    (directory / runs.CHECKPOINT).unlink(missing_ok=True)
    return model, metrics


def _evaluate_custom_metrics(
    plan: TrainingPlan, network: keras.Model, last_row: dict[str, float]
) -> dict[str, dict[str, Any]]:
    """Return the metrics that the user compiled or that their step adds, for each split."""
    names = {name.removeprefix("val_") for name in last_row} - {*STANDARD_COLUMNS, "gradient_norm"}
    if not (names and plan.user_network):
        return {}
    by_split = {}
    for split in ("validation", "test"):
        batches, _ = pipelines.create_scoring_dataset(plan, network, getattr(plan.dataset, split))
        logs = network.evaluate(batches, verbose=0, return_dict=True)
        idle_names = callbacks.find_idle_metrics(network) if plan.spec.has_custom_step else set()
        scalars = {name: logs[name] for name in sorted(names - idle_names) if isinstance(logs.get(name), float)}
        by_split[split] = {
            name: value if np.isfinite(value) else None for name, value in callbacks.convert_logs(scalars, plan).items()
        }
    # A value that only `train_step` computes cannot be measured on held-out data.
    training_only = {
        name: last_row[name]
        for name in sorted(names - by_split["test"].keys())
        if np.isfinite(last_row.get(name, np.nan))
    }
    return by_split | ({"last_report": training_only} if training_only else {})


def _diagnose_batch_normalization(network: keras.Model, step_count: int) -> list[str]:
    for layer in list_layers(network):
        is_trained = isinstance(layer, keras.layers.BatchNormalization) and layer.trainable
        if is_trained and layer.momentum > 0.9 and (initial_share := layer.momentum**step_count) > 0.02:
            return [
                f"Batch normalization's momentum={layer.momentum:g} left {initial_share:.0%} of the initial moving "
                f"statistics after {step_count:,} steps, which lowers the validation and test scores. "
                "Use momentum=0.9, or train longer."
            ]
    return []


def _write_test_events(writer: EventWriter, metrics: dict[str, Any], tag_prefix: str) -> None:
    test = {name: value for name, value in metrics["test"].items() if value is not None}
    # A calibrated loss gets a chart of its own, as the curves are uncalibrated.
    loss_tag = "calibrated_loss" if "temperature" in metrics else "loss"
    omitted = ("examples", "mse", "r2", "calibration_error")
    scalars = {loss_tag if name == "loss" else name: value for name, value in test.items() if name not in omitted}
    scalars = {f"{tag_prefix}{tag}": value for tag, value in scalars.items()}
    writer.write_scalars(scalars, metrics.get("best_step", metrics["steps"]))
    writer.write_text("test", "\n".join(f"{name} = {value:.6g}" for name, value in test.items()))


def _plot_inputs(plan: TrainingPlan, network: keras.Model, directory: Path, plotter: plots.Plotter) -> None:
    """Plot some training images as augmented, and the first layer's weights."""
    schema, (x, y) = plan.schema, plan.dataset.train
    indices = np.random.default_rng(plan.recipe.seed).permutation(len(x))[:_PLOTTED_EXAMPLES]
    images, augmentation = x[indices] / np.float32(255), pipelines.create_augmentation(plan.recipe)
    if augmentation:
        images = augmentation(tf.constant(images), tf.constant([plan.recipe.seed, 0], tf.int64)).numpy()
    captions = [
        schema.classes[target] if schema.classes else f"{target + schema.target_offset:.4g}" for target in y[indices]
    ]
    plotter.draw(directory, "training_examples", images, captions, bool(augmentation))
    layers = flattening.list_weighted_layers(network, plan.spec.input_shape) if plan.user_network else network.layers
    if first_layer := next((layer for layer in layers if hasattr(layer, "kernel")), None):
        has_class_columns = first_layer is fine_tuning.find_head(network, plan.spec) and plan.spec.output_shape == (
            schema.outputs,
        )
        plots.draw_first_layer(
            plotter, directory, np.asarray(first_layer.kernel), x, schema.classes if has_class_columns else None
        )


def _describe_environment(plan: TrainingPlan, network: keras.Model) -> dict[str, Any]:
    execution = "xla" if network.jit_compile else "graph"
    return {
        "zoo": __version__,
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": hardware.cpu_name(),
        "cores": hardware.cores(),
        "precision": plan.recipe.precision,
        "execution": "eager" if network.run_eagerly else execution,
        "steps_per_execution": network.steps_per_execution,
        "tensorflow": tf.__version__,
        "keras": keras.__version__,
        "device": "GPU" if on_gpu() else "CPU",
        "replicas": network.distribute_strategy.num_replicas_in_sync,
    }

"""The part of a run that needs TensorFlow: build the network, train it from a checkpoint, and store the results."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras

from zoo import runs
from zoo.errors import DivergedError, InputError
from zoo.inference.run import Run
from zoo.inference.stored_model import register_model
from zoo.models import assembly, hypermodels
from zoo.runs.checkpoints import Checkpoint
from zoo.runs.plots import Plotter
from zoo.system import files
from zoo.system.interrupts import Interrupts
from zoo.system.progress import ProgressReporter
from zoo.system.random_state import enable_gpu_determinism, seed_generators
from zoo.training import callbacks, compilation, custom_fit, fine_tuning, fit, model_factory, recording, results
from zoo.training.distributed import WorkerGroup
from zoo.training.plan import TrainingPlan


@dataclass(frozen=True)
class Session:
    plan: TrainingPlan
    directory: Path
    checkpoint: Checkpoint
    workers: WorkerGroup
    interrupts: Interrupts
    reporter: ProgressReporter
    user_callbacks: Sequence[keras.callbacks.Callback]

    def run(self, plotter: Plotter | None, start_time: float) -> Run:
        """Train, and on the chief, which has the `plotter`, complete the run's directory."""
        plan = self.plan
        with ExitStack() as stack:
            stack.enter_context(seed_generators(plan.recipe.seed))
            stack.enter_context(enable_gpu_determinism())
            if plan.user_network:
                stack.enter_context(plan.user_network.report_errors())
            try:
                network, checkpointer = self._train_network()
            except DivergedError as error:
                if self.workers.is_chief:
                    files.write_text(self.directory / runs.FAILURE, f"{error}\n")
                raise
            finally:
                self.reporter.close_progress()
            model, metrics = None, None
            if plotter:
                model, metrics = results.store_results(plan, network, checkpointer, plotter, start_time)
        run = Run(self.directory, self.workers.gather_values(metrics)[0], plan.user_network)
        if model:
            run.model, run.network = register_model(model, self.directory), assembly.get_network(model)
        return run

    def _train_network(self) -> tuple[keras.Model, recording.Checkpointer]:
        plan, progress = self.plan, self.checkpoint.progress
        run_callbacks = self._create_callbacks()
        with self.workers.strategy.scope():
            network = model_factory.build_network(plan)
            self.reporter.show_layers(recording.describe_layers(network))
            compilation.compile_network(network, plan, self.user_callbacks)
        if not progress.step:
            fine_tuning.load_starting_weights(network, plan)
        if plan.recipe.start_from and plan.recipe.preprocessing == "bins":  # that model may be gone on resuming
            progress.input_layers = keras.saving.serialize_keras_object(list(network.preprocessing))

        checkpointer = run_callbacks[-1]
        if progress.is_complete:
            checkpointer.set_model(network)
            checkpointer.restore_checkpoint(self.checkpoint)
            return network, checkpointer
        if hypermodels.has_custom_fit(hypermodels.get_hypermodel(network)):
            checkpointer.set_model(network)
            custom_fit.run_custom_fit(network, plan, progress, run_callbacks, self.interrupts.check)
            return network, checkpointer
        # Most callbacks expect validation metrics after every epoch.
        validation_freq = 1 if self.user_callbacks else plan.validation_freq
        try:
            for steps in fit.split_remaining_steps(plan, progress.step):
                if not network.stop_training:
                    fit.fit_network(network, plan, run_callbacks, steps, validation_freq)
        except DivergedError:
            recording.record_divergence(run_callbacks, progress.step)
            raise
        return network, checkpointer

    def _create_callbacks(self) -> list[Any]:
        plan, progress = self.plan, self.checkpoint.progress
        user_callbacks = [_CheckpointTarget(plan, self.user_callbacks), *self.user_callbacks]
        if plan.needs_sample_validation and not (self.user_callbacks or self.workers.strategy.num_replicas_in_sync > 1):
            user_callbacks.append(callbacks.SampleValidation(plan))
        run_callbacks = callbacks.create_core_callbacks(plan, progress, user_callbacks, self.checkpoint.best_weights)
        early_stopping = run_callbacks[-1] if isinstance(run_callbacks[-1], callbacks.EarlyStopping) else None
        run_callbacks.append(recording.ProgressDisplay(plan, progress, self.reporter))
        if self.workers.is_chief:
            run_callbacks.append(recording.HistoryWriter(progress, self.directory))
            run_callbacks.append(recording.create_tensorboard(plan, progress, self.directory))
        checkpointer = recording.Checkpointer(
            self.checkpoint, self.directory, self.workers, self.interrupts, early_stopping
        )
        return [*run_callbacks, checkpointer]


def check_callbacks(user_callbacks: Any) -> None:
    if not isinstance(user_callbacks, list | tuple) or not all(
        isinstance(item, keras.callbacks.Callback) for item in user_callbacks
    ):
        raise InputError("callbacks must be a list of Keras callbacks, such as [keras.callbacks.EarlyStopping()].")


class _CheckpointTarget(keras.callbacks.Callback):
    """Makes a user's `ModelCheckpoint` save the whole model, from raw inputs to the target's units."""

    def __init__(self, plan: TrainingPlan, user_callbacks: Sequence[keras.callbacks.Callback]) -> None:
        super().__init__()
        self.plan = plan
        self.savers = [item for item in user_callbacks if isinstance(item, keras.callbacks.ModelCheckpoint)]

    def on_train_begin(self, logs: Any = None) -> None:
        for saver in self.savers:
            if saver.monitor_op is None:  # only the network has the metric that tells whether higher is better
                saver._set_monitor_op()
            with self.model.distribute_strategy.scope():
                model = assembly.assemble_model(self.model, self.plan.spec, self.plan.schema)
                assembly.compile_for_evaluation(model, self.plan.schema)
            saver.set_model(model)

"""Start one run or several, or resume them. This module handles directories and signals, and loads no TensorFlow."""

import dataclasses
import time
import tomllib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from zoo import data, runs
from zoo.data import Source
from zoo.errors import InputError
from zoo.inference.run import Run
from zoo.models.user_code import UserNetwork, match_stored_network
from zoo.recipes import settings
from zoo.recipes.recipe import Recipe
from zoo.runs import checkpoints, data_files, datasets, starting_point
from zoo.runs.checkpoints import Checkpoint
from zoo.runs.plots import Plotter
from zoo.system import cluster, files, hardware, interrupts, startup
from zoo.system.progress import ProgressReporter
from zoo.training import resolution
from zoo.training.options import TrainingOptions
from zoo.training.plan import TrainingPlan


class _SeedsManifest(runs.Manifest, frozen=True, kw_only=True):
    """The content of seeds.json. The recipe and the fingerprint are seed 0's."""

    seeds: int


@dataclasses.dataclass
class Runner:
    """Runs plans for one caller."""

    reporter: ProgressReporter
    callbacks: Sequence[Any] = ()  # the user's, for Keras
    arrays: object = None  # the data, if it was passed in Python
    parent_directory: Path | None = None  # the directory to resume, if each run is only a part of it
    start_time: float = dataclasses.field(default_factory=time.perf_counter)

    def start_run(self, plan: TrainingPlan, requested_directory: Path | None) -> Run:
        if self.callbacks:  # they expect real epochs
            plan = dataclasses.replace(plan, fixed_interval=plan.steps_per_epoch)
        with ExitStack() as stack:

            def claim_directory() -> Path:
                directory = runs.create_directory(requested_directory, plan.recipe)
                stack.enter_context(runs.lock_directory(directory, require_empty=True))
                return directory

            return self._execute_plan(plan, claim_directory, Checkpoint())

    def resume_run(self, directory: Path, network: Any) -> Run:
        manifest, cluster_config = runs.read_manifest(directory), cluster.from_environment()
        recipe = manifest.recipe
        with ExitStack() as stack:
            if (not cluster_config or cluster_config.rank == 0) and not (directory / runs.METRICS).exists():
                stack.enter_context(runs.lock_directory(directory, require_empty=False))
            if (directory / runs.METRICS).exists():
                self.reporter.log_message(f"The run in {directory} has already finished, so nothing was changed.")
                return Run(directory, runs.read_metrics(directory), network)
            _reject_edited_recipe(directory, recipe)
            checkpoint = checkpoints.read_checkpoint(directory / runs.CHECKPOINT)
            position = f", from step {checkpoint.progress.step:,}" if checkpoint.progress.step else ""
            self.reporter.log_message(f"Training {recipe.network} in {directory}{position}")
            schema = data_files.read_schema(directory) if (directory / runs.SCHEMA).exists() else None
            user_network = _match_user_network(recipe, network, directory)
            dataset = datasets.reload_dataset(recipe, manifest.fingerprint, self.arrays, schema, directory)
            plan = resolution.reload_plan(directory, manifest, dataset, user_network, self.reporter)
            plan = dataclasses.replace(plan, preprocessing_configs=checkpoint.progress.input_layers)
            return self._execute_plan(plan, lambda: directory, checkpoint)

    def train_seeds(self, directory: Path, network: Any, source: Source | None = None) -> list[Run]:
        """Train or finish each seed's run. Without the `source`, the data is read when it is first needed."""
        self.parent_directory = directory
        if not (directory / runs.SEEDS).exists():  # format 1 stored only the seeds' own directories
            return [self.resume_run(path, network) for path in runs.find_seed_directories(directory)]
        manifest, finished = runs.read_json(directory / runs.SEEDS, _SeedsManifest), []
        user_network = _match_user_network(manifest.recipe, network, directory)
        for seed in range(manifest.seeds):
            self.start_time, seed_directory = time.perf_counter(), directory / f"seed-{seed}"
            if (seed_directory / runs.MANIFEST).exists():
                finished.append(self.resume_run(seed_directory, user_network))
                continue
            if source is None:
                datasets.reload_dataset(manifest.recipe, manifest.fingerprint, self.arrays)  # rejects changed data
                source = datasets.read_source(manifest.recipe, self.arrays)
            recipe = manifest.recipe.changed(seed=seed)
            self.reporter.log_message(f"Training {recipe.network} in {seed_directory}")
            plan = resolution.create_plan(recipe, datasets.split_source(recipe, source), user_network, self.reporter)
            finished.append(self.start_run(plan, seed_directory))
        return finished

    def _execute_plan(self, plan: TrainingPlan, claim_directory: Callable[[], Path], checkpoint: Checkpoint) -> Run:
        """Train from the checkpoint on. Only a cluster's chief claims the directory, and writes to it."""
        reporter, cluster_config = self.reporter, cluster.from_environment()
        with ExitStack() as stack:

            def open_directory(directory: Path, is_chief: bool) -> tuple[interrupts.Interrupts, Plotter | None]:
                network_arguments = plan.user_network.get_command_arguments() if plan.user_network else ()
                handler = interrupts.Interrupts("train", self.parent_directory or directory, network_arguments)
                stack.enter_context(handler)
                if is_chief:
                    _write_plan(directory, plan)
                return handler, stack.enter_context(Plotter()) if is_chief else None

            # Alone, the run is resumable before TensorFlow loads, and the plotting process starts meanwhile.
            if not cluster_config:
                directory = claim_directory()
                handler, plotter = open_directory(directory, is_chief=True)
            reporter.log_message(plan.dataset.describe())
            startup.load()
            from zoo.training import distributed, model_factory, session

            workers = stack.enter_context(distributed.connect_workers(plan.recipe.devices, reporter))
            plan = dataclasses.replace(
                plan, recipe=plan.recipe.changed(precision=model_factory.choose_precision(plan.recipe))
            )
            if cluster_config:
                config = plan.get_identity() | {"checkpoint step": checkpoint.progress.step}
                directory = workers.verify_config(config, claim_directory)
                handler, plotter = open_directory(directory, workers.is_chief)
            else:
                handler.check()
                _write_recipe(directory, plan)
            _describe_plan(plan, reporter)
            run_session = session.Session(plan, directory, checkpoint, workers, handler, reporter, self.callbacks)
            run = run_session.run(plotter, self.start_time - checkpoint.progress.seconds)
            if self.parent_directory:  # a signal that came too late for this seed stops the next
                handler.check()
        return run


def train(options: TrainingOptions, reporter: ProgressReporter) -> Run | list[Run]:
    """Train one run, or one for each of several seeds, or resume."""
    runner = Runner(reporter, options.callbacks, options.arrays)
    if options.callbacks != ():
        startup.load()
        from zoo.training import session

        session.check_callbacks(options.callbacks)
    if directory := options.resume_directory:
        if (directory / runs.SEEDS).exists() or runs.find_seed_directories(directory):
            return runner.train_seeds(directory, options.user_network)
        return runner.resume_run(directory, options.user_network)
    recipe, source = resolution.resolve_recipe(options, reporter)
    plan = resolution.create_plan(recipe, datasets.split_source(recipe, source), options.user_network, reporter)
    if not options.seed_count:
        return runner.start_run(plan, options.run_directory)

    directory = runs.create_directory(options.run_directory, recipe)
    with runs.lock_directory(directory, require_empty=True):  # one file holds the request, so a kill cannot split it
        manifest = _SeedsManifest(recipe=recipe, fingerprint=plan.dataset.get_fingerprint(), seeds=options.seed_count)
        runs.write_json(directory / runs.SEEDS, manifest)
    return runner.train_seeds(directory, options.user_network, source)


def _match_user_network(recipe: Recipe, network: Any, directory: Path) -> UserNetwork | None:
    hint = f"zoo.train({recipe.network.removesuffix('()')}, resume=...)"
    if ".py" in recipe.network:
        hint = interrupts.command("train", recipe.network, "--resume", str(directory))
    return match_stored_network(recipe.network, network, hint, directory)


def _reject_edited_recipe(directory: Path, recipe: Recipe) -> None:
    path = directory / runs.RECIPE
    if not path.exists():
        return
    actual, expected = (
        settings.convert(values, Recipe, str(path)) for values in (settings.read(path), tomllib.loads(recipe.to_toml()))
    )
    if actual.precision == "auto":  # a kill can come between the two files in which "auto" is resolved
        actual = actual.changed(precision=expected.precision)
    if edited := [name for name in recipe.__struct_fields__ if getattr(actual, name) != getattr(expected, name)]:
        raise InputError(
            f"{path} has other settings than the run began with: {', '.join(edited)}. "
            f"Undo the change, or start a new run with --recipe {path}."
        )


def _write_plan(directory: Path, plan: TrainingPlan) -> None:
    """Write what is known before training. The manifest comes first: with it, the run can be resumed."""
    if (directory / runs.MANIFEST).exists():  # it is being resumed, and its new format number promises this file
        runs.write_json(directory / runs.NETWORK_SPEC, plan.spec)
    _write_recipe(directory, plan)
    data_files.write_schema(directory, plan.schema)
    if plan.recipe.data not in data.BUILT_IN or plan.recipe.start_from:
        data_files.write_training_hashes(directory, plan.dataset.get_training_hashes())
    if plan.recipe.start_from:
        starting_point.write_starting_point(directory, starting_point.read_starting_point(plan.recipe, directory))
    runs.write_json(directory / runs.NETWORK_SPEC, plan.spec)
    (directory / runs.FAILURE).unlink(missing_ok=True)


def _write_recipe(directory: Path, plan: TrainingPlan) -> None:
    manifest = runs.Manifest(
        recipe=plan.recipe, fingerprint=plan.dataset.get_fingerprint(), report_interval=plan.report_interval
    )
    runs.write_json(directory / runs.MANIFEST, manifest)
    files.write_text(directory / runs.RECIPE, plan.recipe.to_toml())


def _describe_plan(plan: TrainingPlan, reporter: ProgressReporter) -> None:
    if plan.spec.notes:
        reporter.log_message(f"Network {plan.recipe.network}: {'; '.join(plan.spec.notes)}")
    reporter.log_message(plan.describe_recipe())
    reporter.log_message(plan.describe_loss())
    reporter.shares_terminal = plan.recipe.eager
    if plan.recipe.precision == "bfloat16" and not hardware.has_bfloat16() and not hardware.gpus():
        reporter.log_message("This CPU has no bfloat16 arithmetic, so --precision float32 would be much faster.")

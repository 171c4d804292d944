"""A search from start to end. The worker processes start before this process loads TensorFlow."""

import importlib.util
import sys
import time
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import msgspec

from zoo import runs
from zoo.errors import InputError, Interrupted, missing_extra
from zoo.inference.run import Run
from zoo.models.spec import create_default_spec
from zoo.models.user_code import match_stored_network
from zoo.runs import data_files, datasets, plots
from zoo.system import cluster, startup
from zoo.system.interrupts import Interrupts
from zoo.system.progress import ProgressReporter
from zoo.training.plan import TrainingPlan
from zoo.tuning import importance, planning, workers
from zoo.tuning.planning import SearchOptions
from zoo.tuning.state import UNTUNED, Limits, SearchState, read_state, write_state


@dataclass
class Search:
    """A finished search. On a worker of a distributed search it is empty, as only the chief has the results."""

    path: Path | None = None
    metric: str = ""
    trials: list[dict[str, Any]] = field(default_factory=list)  # the selected one first
    tied: int = 0  # the number of trials within the selected one's 95% interval
    run: Run | None = None  # the selected trial, trained at full length
    seconds: float = 0.0
    gain: dict[str, Any] | None = None  # over the untuned recipe, on validation: its `value` and 95% `interval`
    importance: dict[str, float] | None = None  # None if there are too few trials
    effects: dict[str, dict[str, Any]] | None = None
    conclusion: str = ""

    @property
    def best(self) -> dict[str, Any] | None:
        if self.run is None:
            return None
        paths = {"recipe": str(self.run.path / runs.RECIPE), "run_dir": str(self.run.path)}
        return self.trials[0] | paths | {"test": self.run.metrics["test"]}

    @property
    def default(self) -> dict[str, Any] | None:
        """The untuned recipe's trial."""
        return next((trial for trial in self.trials if trial["trial"] == UNTUNED), None)

    def to_json(self) -> dict[str, Any]:
        names = ("metric", "trials", "tied", "best", "default", "gain", "importance", "effects", "conclusion")
        fields = {name: getattr(self, name) for name in names}
        return {"run_dir": self.path and str(self.path), **fields, "seconds": {"search": self.seconds}}


def tune(network: Any, keywords: dict[str, Any], reporter: ProgressReporter) -> Search:
    options = planning.parse_search_options(*_unwrap_zoo_hypermodel(network, keywords))
    if cluster.from_environment():
        raise InputError(
            "TF_CONFIG spreads one training over machines. Unset it: a search uses KerasTuner's variables."
        )
    tuner_name, chief_address = cluster.tuner_from_environment() or ("chief", None)
    directory = options.training.resume_directory
    state, plan = _reload_search(directory, options) if directory else planning.plan_search(options, reporter)
    if state.limits.strategy == "bayesian" and not all(map(importlib.util.find_spec, ("scipy", "sklearn"))):
        raise missing_extra("Bayesian search", "bayesian")
    reporter.log_message(plan.dataset.describe())
    if state.metric == "balanced_accuracy" and options.metric is None:
        reporter.log_message(
            "The classes are imbalanced, so trials are ranked by balanced accuracy. --metric overrides that."
        )
    if state.limits.seeds > 1:
        reporter.log_message(
            f"Each trial's score is its mean over {state.limits.seeds} seeds. The best run has the first."
        )

    with ExitStack() as stack:

        def start_processes() -> list[workers.TrialProcess]:
            processes = workers.start_processes(state, plan)
            for process in processes:
                stack.callback(process.stop)
            return processes

        if "chief" not in tuner_name and chief_address:
            start_time, processes = time.perf_counter(), start_processes()
            reporter.log_message(f"This is {tuner_name}, working for the chief at {chief_address}")
            count = _import_execution(state).work_for_chief(state, plan, processes, tuner_name, chief_address)
            reporter.log_message(f"The search is over. {tuner_name} ran {count} of its trials.")
            return Search(seconds=time.perf_counter() - start_time)

        is_new = directory is None
        directory = directory or runs.create_directory(options.training.run_directory, plan.recipe, "tune")
        stack.enter_context(runs.lock_directory(directory, require_empty=is_new))
        if is_new:
            write_state(directory, state)
            data_files.write_schema(directory, plan.schema)
        else:  # again, now that no other process can be writing it
            state = _apply_limits(read_state(directory, plan.step_count), options.limits)
        interrupts = Interrupts(
            "tune", directory, plan.user_network.get_command_arguments() if plan.user_network else ()
        )
        if not state.is_over:
            with interrupts:
                processes = [] if chief_address else start_processes()
                location = (
                    f"for the workers that call {chief_address}" if chief_address else f"{len(processes)} at a time"
                )
                names = ", ".join(state.space) or "the hypermodel's space"
                reporter.log_message(f"Searching {names} by the strategy {state.limits.strategy}, {location}")
                execution = _import_execution(state)
                execution.run_trials(state, plan, directory, processes, chief_address, interrupts, reporter)
        try:
            return _conclude_search(state, plan, directory, options.training.arrays, reporter)
        except Interrupted as interruption:  # name the search's directory, not the best run's
            interrupts.received = interruption.signal_number
            interrupts.check()
            raise


def _import_execution(state: SearchState) -> ModuleType:
    if state.limits.strategy == "bayesian":  # otherwise KerasTuner is imported without these, which is faster
        importlib.import_module("scipy.optimize")
        importlib.import_module("sklearn.gaussian_process")
    startup.load("keras_tuner")
    return importlib.import_module("zoo.tuning.execution")


def _unwrap_zoo_hypermodel(network: Any, keywords: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """A `zoo.HyperModel` stands for its network and options. A subclass's own `build` or `fit` is its own network."""
    module = sys.modules.get("zoo.tuning.hypermodel")  # whoever has an instance has imported it
    if not (module and isinstance(network, module.HyperModel)):
        return network, keywords
    options = {} if keywords.get("resume") else network.options
    keywords = {name: value for name, value in keywords.items() if value is not None}
    if (type(network).build, type(network).fit) == (module.HyperModel.build, module.HyperModel.fit):
        return network.network, options | keywords
    return network, {name: options[name] for name in options.keys() & {"data", "target", "task", "seed"}} | keywords


def _reload_search(directory: Path, options: SearchOptions) -> tuple[SearchState, TrainingPlan]:
    if not (directory / runs.SEARCH).is_file():
        raise InputError(f"{directory} is not a search: it has no {runs.SEARCH}.")
    stored = runs.read_json(directory / runs.SEARCH, SearchState)
    recipe, training = stored.recipe, options.training
    user_network = match_stored_network(recipe.network, training.user_network, "name it before --resume.", directory)
    paths = (directory / runs.SCHEMA, directory / runs.BEST_RUN / runs.SCHEMA)  # formats 1 and 2 had only the latter
    schema = next((data_files.read_schema(path.parent) for path in paths if path.exists()), None)
    dataset = datasets.reload_dataset(recipe, stored.fingerprint, training.arrays, schema)
    plan = TrainingPlan(recipe, dataset, create_default_spec(dataset.schema), user_network)
    return _apply_limits(read_state(directory, plan.step_count), options.limits), plan


def _apply_limits(state: SearchState, requested: Limits) -> SearchState:
    """A new number of trials, or of minutes, is the search's new total, and replaces both of the old limits."""
    state.limits.jobs = requested.jobs or state.limits.jobs
    if requested.trials and requested.trials < (count := len(state.list_tuned_trials())):
        raise InputError(f"The search has {count} trials already. --trials is the new total, so give a larger one.")
    if requested.trials or requested.minutes:
        state.limits.trials, state.limits.minutes, state.is_over = requested.trials, requested.minutes, False
    return state


def _conclude_search(
    state: SearchState, plan: TrainingPlan, directory: Path, arrays: object, reporter: ProgressReporter
) -> Search:
    """Train the best trial as a run, and analyze and plot the trials."""
    with ExitStack() as stack:
        needs_plot = state.compared_count != len(state.trials) or not (directory / "search.png").exists()
        plotter = stack.enter_context(plots.Plotter("zoo.tuning.figure:render_search")) if needs_plot else None
        startup.load("keras_tuner")
        from zoo.tuning.selection import BestRunTrainer

        run = BestRunTrainer(state, plan, directory, arrays, reporter).train_best_run()
        if plotter:
            plotter.draw(directory, "search", state)
            plotter.finished()
    ranked = state.rank_trials()
    best = ranked[0]
    peers = [trial.score for trial in ranked if trial.score is not None and trial.length == best.length]
    tied_count = sum(abs(score - (best.score or 0)) <= (best.margin or 0) for score in peers)
    trials, gain = msgspec.json.decode(msgspec.json.encode((ranked, state.gain)))
    analysis = importance.analyze_search(state, plan.step_count)
    return Search(directory, state.metric, trials, tied_count, run, state.seconds, gain, **vars(analysis))

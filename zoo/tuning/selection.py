"""Select the best trial, and train it as an ordinary run. It must score no worse than the untuned recipe."""

import math
import shutil
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from zoo import runs
from zoo.errors import DivergedError, RunError
from zoo.inference.run import Run
from zoo.inference.stored_model import find_stored_model
from zoo.system.progress import ProgressReporter
from zoo.training.plan import TrainingPlan
from zoo.training.resolution import create_plan
from zoo.training.runner import Runner
from zoo.tuning import hparams, objective, space
from zoo.tuning.state import UNTUNED, UNTUNED_SCORES, Gain, SearchState, TrialRecord, write_state, write_untuned_scores

_TIE_FRACTION = 0.25  # of a score's margin, which is half a standard error: three of MNIST's 5,000 validation images
_SMALL_LEAD = 0.01  # of the score


def choose_best_trial(state: SearchState, trials: list[TrialRecord]) -> TrialRecord | None:
    """Return the best of those that were trained longest or, among ties with it, the smallest network."""
    scored = [trial for trial in trials if trial.score is not None]
    longest = [trial for trial in scored if trial.length == max(other.length for other in scored)]
    if not longest:
        return None
    best = max(longest, key=lambda trial: state.get_signed_score(trial.score))
    threshold = state.get_signed_score(best.score) - _TIE_FRACTION * (best.margin or 0)
    threshold = max([threshold, *(state.get_signed_score(trial.score) for trial in longest if trial.number == UNTUNED)])
    tied = [trial for trial in longest if state.get_signed_score(trial.score) >= threshold]
    return min(tied, key=lambda trial: (trial.parameters or 0, -state.get_signed_score(trial.score), trial.number))


class BestRunTrainer:
    """The last round of a search. `arrays` are the data, if it was passed in Python."""

    def __init__(
        self, state: SearchState, plan: TrainingPlan, directory: Path, arrays: object, reporter: ProgressReporter
    ) -> None:
        self._state, self._plan, self._directory = state, plan, directory
        self._arrays, self._reporter = arrays, reporter
        self._runs: dict[int, Run] = {}  # by trial number
        self._outputs: dict[int, np.ndarray] = {}  # of those runs, for the validation split

    def train_best_run(self) -> Run:
        state = self._state
        previous_best, untuned = state.find_trial(state.best_trial), state.find_trial(UNTUNED)
        if previous_best and state.compared_count == len(state.trials):
            return self._get_run(previous_best)

        new_trials = [trial for trial in state.trials[state.compared_count :] if trial.number != UNTUNED]
        challenger = choose_best_trial(state, new_trials)
        for trial in (previous_best, challenger if self._is_promising(challenger) else None, untuned):
            if trial and trial.length < 1:
                self._score_as_run(trial)
        # A run has more threads than a trial, so its rounding and its score can differ a little.
        while any(trial.score is not None for trial in state.list_tuned_trials() or state.trials):
            best = self._score_as_run(choose_best_trial(state, state.trials) or state.trials[0])
            untuned = state.find_trial(UNTUNED)
            min_score = state.get_signed_score(untuned.score if untuned else None)
            if best.score is not None and state.get_signed_score(best.score) >= min_score:
                return self._select_trial(best, untuned, previous_best)
        if failed := [trial for trial in state.list_tuned_trials() or state.trials if trial.status == "failed"]:
            raise RunError(f"All {len(failed)} trials failed. The first: {failed[0].reason}")
        raise RunError(
            f"No trial ended within {state.limits.minutes:g} minutes. Start again with more, or with fewer --epochs."
        )

    def _is_promising(self, trial: TrialRecord | None) -> bool:
        """Where both had the same short training, a lead over the untuned recipe must not be both small and noise."""
        untuned = self._state.find_trial(UNTUNED)
        if not (trial and untuned and untuned.length == trial.length):
            return True
        lead = self._state.get_signed_score(trial.score) - self._state.get_signed_score(untuned.score)
        return lead > min(trial.margin or 0, _SMALL_LEAD * abs(trial.score or 0))

    def _select_trial(self, best: TrialRecord, untuned: TrialRecord | None, previous_best: TrialRecord | None) -> Run:
        state, run = self._state, self._get_run(best)
        if previous_best is None:  # otherwise that directory holds an earlier best run
            shutil.rmtree(self._get_side_directory(UNTUNED), ignore_errors=True)
        state.best_trial, state.compared_count = best.number, len(state.trials)
        state.gain = self._compute_gain(best, untuned) if untuned else None
        hparams.log_selection(self._directory, state, previous_best)
        write_state(self._directory, state)
        return run

    def _score_as_run(self, trial: TrialRecord) -> TrialRecord:
        """Train the trial at full length, and return it with that run's score, unless it has a mean over seeds."""
        state = self._state
        try:
            is_comparison = trial.number == UNTUNED and trial.length < 1 and state.trained_trial not in (None, UNTUNED)
            run = self._train_run(trial, self._get_side_directory(UNTUNED)) if is_comparison else self._get_run(trial)
        except DivergedError as error:
            scored = replace(trial.to_failed(str(error)), length=1.0)
        else:
            outputs, y, schema = self._outputs[trial.number], self._plan.dataset.validation.y, self._plan.schema
            metrics = objective.compute_metrics(outputs, y, schema) | run.metrics["validation"]
            example_scores = objective.compute_example_scores(state.metric, outputs, y, schema)
            scored = replace(trial, length=1.0, steps=run.metrics["steps"], status="completed", reason=None)
            if trial.length < 1 or state.limits.seeds == 1:
                scored.score = metrics.get(state.metric, trial.score)
                scored.margin = objective.compute_margin(example_scores)
            if trial.length < 1:
                scored.seconds = (trial.seconds or 0) + run.metrics["seconds"]["train"]
                hparams.log_round(self._directory, scored, _read_curves(run, state.metric, scored.score))
                if trial.number == UNTUNED:
                    write_untuned_scores(self._directory, example_scores)
        state.update_trial(scored)
        write_state(self._directory, state)
        return scored

    def _get_run(self, trial: TrialRecord) -> Run:
        """Put the trial's run into the directory `best`. An earlier best run is renamed, and never deleted."""
        state, best_directory = self._state, self._directory / runs.BEST_RUN
        if state.trained_trial != trial.number:
            if best_directory.exists() and state.best_trial is not None and state.trained_trial == state.best_trial:
                shutil.move(best_directory, self._get_side_directory(state.best_trial))
            elif best_directory.exists():
                shutil.rmtree(best_directory)
            self._runs, state.trained_trial = {}, trial.number
            write_state(self._directory, state)
        if self._get_side_directory(trial.number).exists() and not best_directory.exists():
            shutil.move(self._get_side_directory(trial.number), best_directory)
        return self._runs.get(trial.number) or self._train_run(trial, best_directory)

    def _train_run(self, trial: TrialRecord, directory: Path) -> Run:
        plan, runner = self._plan, Runner(self._reporter, arrays=self._arrays)
        if (directory / runs.METRICS).exists():
            run = Run(directory, runs.read_metrics(directory), plan.user_network)
        elif (directory / runs.MANIFEST).exists():
            run = runner.resume_run(directory, plan.user_network)
        else:
            recipe, name = plan.recipe, "the untuned recipe" if trial.number == UNTUNED else f"trial {trial.number}"
            if trial.number != UNTUNED:
                recipe = space.apply_values(self._state.space, recipe, trial.hyperparameters)
                recipe = recipe.changed(name="tuned", description="")
            self._reporter.log_message(f"Training {name} as an ordinary run")
            run = runner.start_run(create_plan(recipe, plan.dataset, plan.user_network, self._reporter), directory)
        if trial.number not in self._outputs and self._state.compared_count != len(self._state.trials):
            self._outputs[trial.number] = find_stored_model(run.model).compute_keras_outputs(plan.dataset.validation.x)
        self._runs[trial.number] = run
        return run

    def _get_side_directory(self, number: int) -> Path:
        return self._directory / f"{runs.BEST_RUN}-{number:03}"

    def _compute_gain(self, best: TrialRecord, untuned: TrialRecord) -> Gain | None:
        """Both are scored on the same examples, so the interval comes from their differences on each."""
        if best.number == UNTUNED:
            return Gain(0.0, (0.0, 0.0))
        gain = self._state.get_signed_score(best.score) - self._state.get_signed_score(untuned.score)
        if math.isinf(gain):  # the untuned recipe has no score
            return None
        y, path = self._plan.dataset.validation.y, self._directory / UNTUNED_SCORES
        example_scores = objective.compute_example_scores(
            self._state.metric, self._outputs[best.number], y, self._plan.schema
        )
        margin = objective.compute_margin(example_scores - np.load(path)) if path.exists() else None
        return Gain(gain, None if margin is None else (gain - margin, gain + margin))


def _read_curves(run: Run, metric: str, score: float | None) -> runs.History:
    """Return the run's history as a trial's, with the times that its steps had if all took equally long."""
    end_time, seconds = (run.path / runs.HISTORY).stat().st_mtime, run.metrics["seconds"]["train"]
    rows = runs.read_history(run.path)
    for row in rows:
        row["time"] = end_time - seconds * (1 - row["step"] / max(rows[-1]["step"], 1))
        if (value := row.get("val_loss" if metric == "mse" else f"val_{metric}")) is not None:
            row["val_score"] = value
    if score is not None:
        rows[-1]["val_score"] = score
    return rows

"""A search as search.json stores it: the request, and every trial so far."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec
import numpy as np
from msgspec import field

from zoo import runs
from zoo.recipes.recipe import Count, Recipe
from zoo.system import files
from zoo.tuning.space import Space, Values

UNTUNED = 0  # the number of the trial that trains the recipe as it is
UNTUNED_SCORES = "untuned.npy"  # its score on each validation example
type Bracket = list[tuple[int, float]]  # for each round: the number of trials, and their fraction of the full length


class TrialRecord(msgspec.Struct, kw_only=True):
    """One choice of values, with the result of its longest training."""

    number: int = field(name="trial")
    hyperparameters: Values
    length: float = 1.0  # as a fraction of the recipe's steps
    steps: int = 0
    status: Literal["running", "completed", "failed"] = "running"
    score: float | None = None
    margin: float | None = None  # half the width of the score's 95% interval
    parameters: int | None = None
    seconds: float | None = None  # of all its rounds
    reason: str | None = None  # why it failed
    bracket_index: int | None = field(default=None, name="race")
    round_scores: list[float | None] = field(default_factory=list, name="rounds")

    def to_failed(self, reason: str) -> Self:
        return msgspec.structs.replace(self, status="failed", score=None, margin=None, reason=reason)


class TrialResult(msgspec.Struct, kw_only=True):
    """What one training reports."""

    score: float | None = None
    margin: float | None = None
    steps: int = 0
    parameters: int | None = None
    seconds: float = 0.0
    error: str | None = None
    is_fatal: bool = False  # whether the error ends the search
    history: list[dict[str, int | float]] = []  # each row has its `time`
    example_scores: list[float] = []  # the untuned recipe's, on each validation example
    fit_space: list[dict[str, Any]] = []  # the configs of the hyperparameters that a user's `fit` declared


class Limits(msgspec.Struct, kw_only=True):
    """How to search, and for how long."""

    strategy: Literal["race", "random", "grid", "bayesian", "hyperband"] = "race"
    trials: Count | None = None  # beside the untuned one
    minutes: Annotated[float, msgspec.Meta(gt=0, le=1e6)] | None = None
    jobs: Annotated[int, msgspec.Meta(ge=1, le=256)] | None = None
    seeds: Annotated[int, msgspec.Meta(ge=1, le=1000)] = 1  # KerasTuner's `executions_per_trial`


class Gain(msgspec.Struct):
    """How much better the best trial's validation score is than the untuned recipe's."""

    value: float
    interval: tuple[float, float] | None


class SearchState(msgspec.Struct, kw_only=True):
    format: int = runs.FORMAT
    recipe: Recipe
    fingerprint: str  # of the data
    space: Space  # the settings and arguments; a user's hypermodel declares its own besides
    fit_space: list[dict[str, Any]] | None = None  # as in `TrialResult`, once a trial has run that `fit`
    limits: Limits
    steps: int  # of a trial that is in no bracket
    metric: str
    direction: Literal["max", "min"] = "max"

    trials: list[TrialRecord] = []
    brackets: list[Bracket] = field(default_factory=list, name="races")
    seconds: float = 0.0
    is_over: bool = field(default=False, name="over")
    logged_trials: list[int] = []  # those whose final curves TensorBoard has

    trained_trial: int | None = field(default=None, name="trained")  # the one whose run is in `best`
    best_trial: int | None = field(default=None, name="winner")
    compared_count: int = field(default=0, name="judged")  # the number of trials when the best was selected
    gain: Gain | None = None

    def find_trial(self, number: int | None) -> TrialRecord | None:
        return next((trial for trial in self.trials if trial.number == number), None)

    def list_tuned_trials(self) -> list[TrialRecord]:
        return [trial for trial in self.trials if trial.number != UNTUNED]

    def update_trial(self, trial: TrialRecord) -> None:
        self.trials = [trial if old.number == trial.number else old for old in self.trials]

    def get_signed_score(self, score: float | None) -> float:
        """Return the score with the sign that makes higher better."""
        if score is None:
            return -math.inf
        return score if self.direction == "max" else -score

    def rank_trials(self) -> list[TrialRecord]:
        """Return the trials that have ended: the selected one, and then by length and score."""

        def get_sort_key(trial: TrialRecord) -> tuple[float, ...]:
            groups = (trial.number != self.best_trial, trial.score is None, -trial.length)
            return (*groups, -self.get_signed_score(trial.score), trial.parameters or 0, trial.number)

        return sorted((trial for trial in self.trials if trial.status != "running"), key=get_sort_key)


def write_state(directory: Path, state: SearchState) -> None:
    state.format = runs.FORMAT
    runs.write_json(directory / runs.SEARCH, state)
    if ranked := state.rank_trials():
        names = sorted({name for trial in ranked for name in trial.hyperparameters})
        columns = ["score", "steps", "parameters", "seconds", "status", "reason"]
        rows = (
            [trial.number, *map(trial.hyperparameters.get, names), *(getattr(trial, column) for column in columns)]
            for trial in ranked
        )
        # A setting such as `steps` may be searched, too.
        header = ["trial", *(f"{name} (setting)" if name in columns else name for name in names), *columns]
        files.write_csv(directory / "trials.csv", header, rows)


def write_untuned_scores(directory: Path, example_scores: Any) -> None:
    with files.replacing(directory / UNTUNED_SCORES) as temporary_path:
        np.save(temporary_path, example_scores)


def read_state(directory: Path, full_step_count: int) -> SearchState:
    """Read the search in `directory`, whose recipe has that many steps, and migrate an earlier format."""
    state = runs.read_json(directory / runs.SEARCH, SearchState)
    if state.format < 3:
        state.direction = "max" if state.metric == "accuracy" else "min"
        state.logged_trials = [trial.number for trial in state.rank_trials()]
    if state.format == 1:  # it selected the best score, at whatever length
        scored = [trial for trial in state.rank_trials() if trial.score is not None]
        if scored and (directory / runs.BEST_RUN).exists():
            state.best_trial = state.trained_trial = scored[0].number
            state.compared_count = len(state.trials)
        for trial in state.trials:
            trial.length = trial.steps / full_step_count
    return state

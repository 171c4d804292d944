"""The KerasTuner oracle of a search. It assigns trials to tuners, promotes the best, and persists their results."""

import math
import time
from pathlib import Path
from typing import Any

import keras_tuner
import msgspec
from keras_tuner.engine.trial import Trial, TrialStatus
from msgspec.structs import replace

from zoo.errors import InputError
from zoo.training.plan import TrainingPlan
from zoo.tuning import hparams, space, successive_halving
from zoo.tuning.sampling import Sampler
from zoo.tuning.space import Values
from zoo.tuning.state import UNTUNED, SearchState, TrialRecord, TrialResult, write_state, write_untuned_scores

# As in KerasTuner's Hyperband, a trial's values carry its metadata. They are also all that its protocol returns.
NUMBER_KEY, LENGTH_KEY, RESULT_KEY, IDENTITY_KEY = "tuner/trial", "tuner/length", "tuner/result", "tuner/identity"
_TIMED_BRACKET_SIZE = 12  # under `minutes`, one small bracket follows another


class SuccessiveHalvingOracle(keras_tuner.Oracle):
    """Each round of a `TrialRecord` is one KerasTuner trial. Random, grid and Bayesian trials have a single round.

    What is due follows from the records alone, so a search resumes from search.json.
    """

    def __init__(self, state: SearchState, plan: TrainingPlan, directory: Path) -> None:
        super().__init__(keras_tuner.Objective("score", state.direction), max_consecutive_failed_trials=math.inf)
        self.verbose = 0
        self.state, self.plan, self._directory = state, plan, directory
        self.error: Exception | None = None  # for the search's main thread to raise
        self.contact_times: dict[str, float] = {}  # by tuner
        self._sampler = Sampler(state, plan)
        self._start_time = time.perf_counter() - state.seconds
        self._network_keys: dict[str, Values] = {}  # of the network that each tuner has compiled
        self._max_seconds = 60 * (state.limits.minutes or math.inf)
        point_count = (
            space.count_points(state.space, state.recipe) if state.space and not plan.user_network else math.inf
        )
        self._max_trial_count = min(state.limits.trials or math.inf, point_count)
        if not state.find_trial(UNTUNED):
            values, length = self._sampler.get_untuned_values(), self._choose_untuned_length()
            state.trials.append(TrialRecord(number=UNTUNED, hyperparameters=values, length=length))

    @property
    def is_over(self) -> bool:
        """After the time limit, only the untuned recipe is awaited, since the other scores are compared with it."""
        if self.error or self.state.is_over or not self._is_out_of_time():
            return self.error is not None or self.state.is_over
        untuned = self.state.find_trial(UNTUNED)
        return not (untuned and untuned.status == "running" and self.state.rank_trials())

    def get_progress(self) -> tuple[float, float]:
        """Return the completed and the total work, by whichever limit is nearer."""
        completed = sum(max(len(trial.round_scores), 1) for trial in self.state.rank_trials())
        promotion_count = sum(count for bracket in self.state.brackets for count, _ in bracket[1:])
        limits = [(completed, 1 + self._max_trial_count + promotion_count), (self._get_seconds(), self._max_seconds)]
        return max(limits, key=lambda limit: (limit[0] / limit[1], -limit[1]))

    def get_space(self) -> Any:
        """Also tell a worker on another machine which search this is."""
        hp = super().get_space()
        hp.values[IDENTITY_KEY] = msgspec.json.encode(get_identity(self.state, self.plan)).decode()
        return hp

    def create_trial(self, tuner_id: str) -> Trial:
        """For a tuner that has a trial, KerasTuner returns that one again, so this call is also the heartbeat."""
        self.contact_times[tuner_id] = time.monotonic()
        return self._create_trial(tuner_id)

    @keras_tuner.synchronized
    def _create_trial(self, tuner_id: str) -> Trial:
        self._tuner_id = tuner_id
        if self.is_over:
            self.ongoing_trials.pop(tuner_id, None)
        return super().create_trial(tuner_id)

    def populate_space(self, trial_id: str) -> dict[str, Any]:
        try:
            record = None if self.is_over else self._choose_trial()
        except Exception as error:  # `synchronized` would keep its lock
            record, self.error = None, error
        if record is None:
            self.state.is_over |= not (self.ongoing_trials or self.error)
            return {"status": TrialStatus.STOPPED if self.is_over else TrialStatus.IDLE, "values": None}
        values = {} if record.number == UNTUNED else space.encode_values(self.state.space, record.hyperparameters)
        return {
            "status": TrialStatus.RUNNING,
            "values": values | {NUMBER_KEY: record.number, LENGTH_KEY: record.length},
        }

    @keras_tuner.synchronized
    def end_trial(self, trial: Trial) -> None:
        if all(ongoing.trial_id != trial.trial_id for ongoing in self.ongoing_trials.values()):
            return  # it expired, and another tuner has it now
        try:
            values = trial.hyperparameters.values
            result = msgspec.json.decode(values.pop(RESULT_KEY), type=TrialResult)
            super().end_trial(trial)
            score = self.trials[trial.trial_id].score  # KerasTuner's mean over the executions
            result.score = None if score is None or math.isnan(score) else float(score)
            self._record_result(values[NUMBER_KEY], values[LENGTH_KEY], result)
        except Exception as error:
            self.error = error

    @keras_tuner.synchronized
    def expire_tuners(self, timeout_seconds: float) -> list[str]:
        """Release the trials of the tuners that have been silent for that long, and return those tuners."""
        deadline = time.monotonic() - timeout_seconds
        expired = [tuner_id for tuner_id in self.tuner_ids if self.contact_times[tuner_id] < deadline]
        for tuner_id in expired:
            self.tuner_ids.remove(tuner_id)
            self.ongoing_trials.pop(tuner_id, None)
        return expired

    @keras_tuner.synchronized
    def close(self) -> None:
        """Accept no more results."""
        if not self.state.is_over:
            self.state.is_over, self.state.seconds = self.is_over and not self.error, self._get_seconds()
        self.ongoing_trials.clear()

    def save(self) -> None:
        """KerasTuner's own files are not replaced atomically, so a kill could lose every trial. See `write_state`."""

    def _save_trial(self, trial: Trial) -> None:
        """See `save`."""

    def _choose_untuned_length(self) -> float:
        """If the last round is short, the untuned recipe joins it, and its full training is a run. See `selection`."""
        limits = self.state.limits
        has_one_bracket = limits.strategy == "race" and not limits.minutes and math.isfinite(self._max_trial_count)
        if not (has_one_bracket and self.state.space) or self._sampler.has_custom_fit:
            return 1.0
        return successive_halving.create_bracket(int(self._max_trial_count), self.plan, limits.seeds)[-1][1]

    def _record_result(self, number: int, length: float, result: TrialResult) -> None:
        state = self.state
        if result.is_fatal:
            raise InputError(f"Trial {number} ended the search: {result.error}")
        record = next(trial for trial in state.trials if trial.number == number)
        record = replace(
            record,
            length=length,
            steps=result.steps,
            status="completed",
            score=result.score,
            margin=result.margin,
            parameters=result.parameters,
            seconds=(record.seconds or 0) + result.seconds,
            round_scores=[*record.round_scores, result.score],
        )
        if result.score is None:
            record = record.to_failed(result.error or f"its {state.metric} is NaN")
        if self._sampler.has_custom_fit:
            known = state.fit_space or []
            state.fit_space = known + [config for config in result.fit_space if config not in known]
            if number == UNTUNED:
                record.hyperparameters = self._sampler.get_untuned_values()
        if result.example_scores and length == 1:
            write_untuned_scores(self._directory, result.example_scores)
        state.update_trial(record)
        state.seconds = self._get_seconds()
        hparams.log_round(self._directory, record, result.history)
        pending_numbers = {trial.number for trial in self._list_due_trials(include_assigned=True)}
        hparams.log_final_trials(self._directory, state, pending_numbers)
        write_state(self._directory, state)

    def _choose_trial(self) -> TrialRecord | None:
        # The hyperparameters that a user's `fit` declares are known only once a trial has run it.
        is_space_known = self.state.fit_space is not None or not self._sampler.has_custom_fit
        if not self._list_due_trials() and not self._is_out_of_time() and is_space_known:
            self._add_trials()
        due = self._list_due_trials()
        if not due:
            return None
        # A tuner keeps to one compiled network for as long as it can, and leaves the other tuners theirs.
        own_key = self._network_keys.get(self._tuner_id)
        other_keys = [key for tuner_id, key in self._network_keys.items() if tuner_id != self._tuner_id]
        record = min(
            (trial for trial in due if trial.length == due[0].length),
            key=lambda trial: (_get_network_key(trial) != own_key, _get_network_key(trial) in other_keys),
        )
        self._network_keys[self._tuner_id] = _get_network_key(record)
        return record

    def _list_due_trials(self, include_assigned: bool = False) -> list[TrialRecord]:
        due = [trial for trial in self.state.trials if trial.status == "running"]
        for index in range(len(self.state.brackets)):
            promotions = successive_halving.find_promotions(self.state, index)
            promotions.sort(key=lambda promotion: -(promotion[0].parameters or 0))
            due += [replace(trial, length=length) for trial, length in promotions]
        if include_assigned:
            return due
        due.sort(key=lambda trial: (trial.number != UNTUNED, -trial.length))  # so that no core waits for a long one
        assigned = {trial.hyperparameters.values[NUMBER_KEY] for trial in self.ongoing_trials.values()}
        due = [trial for trial in due if trial.number not in assigned]
        return [trial for trial in due if trial.number == UNTUNED or not self._is_out_of_time()]

    def _add_trials(self) -> None:
        """Add a whole bracket, or else one trial."""
        state, strategy = self.state, self.state.limits.strategy
        remaining_count = self._max_trial_count - len(state.list_tuned_trials())
        bracket = successive_halving.HYPERBAND_BRACKETS[
            len(state.brackets) % len(successive_halving.HYPERBAND_BRACKETS)
        ]
        if strategy == "race" and self._sampler.has_custom_fit:  # which need not obey a shorter length
            strategy = "random"
        counts = {"hyperband": bracket[0][0], "race": _TIMED_BRACKET_SIZE if state.limits.minutes else remaining_count}
        points: list[Values] = []
        while len(points) < min(counts.get(strategy, 1), remaining_count):
            if (values := self._sampler.sample_values(points)) is None:
                break
            points.append(values)
        bracket_index, length = None, state.steps / self.plan.step_count
        if points and strategy in counts:
            if strategy == "race":
                bracket = successive_halving.create_bracket(len(points), self.plan, state.limits.seeds)
            bracket_index, length = len(state.brackets), bracket[0][1]
            state.brackets.append(bracket)
        for number, values in enumerate(points, max(trial.number for trial in state.trials) + 1):
            state.trials.append(
                TrialRecord(number=number, hyperparameters=values, length=length, bracket_index=bracket_index)
            )

    def _get_seconds(self) -> float:
        return time.perf_counter() - self._start_time

    def _is_out_of_time(self) -> bool:
        return self._get_seconds() >= self._max_seconds


def get_identity(state: SearchState, plan: TrainingPlan) -> dict[str, Any]:
    """Return what the machines of one search must agree on."""
    search = {"space": msgspec.to_builtins(state.space), "metric": state.metric, "seeds": state.limits.seeds}
    return plan.get_identity() | search


def _get_network_key(trial: TrialRecord) -> Values:
    """Return what trials must have in common to share a compiled step."""
    values = {name: bool(value) if name in space.RATES else value for name, value in trial.hyperparameters.items()}
    return values | {LENGTH_KEY: trial.length == 1}

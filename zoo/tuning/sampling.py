"""Choose the values of new trials. Each choice follows from the seed and the trials so far, so none is stored."""

import itertools
import warnings
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import keras_tuner
from keras_tuner.engine.trial import Trial

from zoo.models import construction, hypermodels
from zoo.system.random_state import seed_generators
from zoo.training.plan import TrainingPlan
from zoo.tuning import space
from zoo.tuning.hypermodel import declare_space
from zoo.tuning.space import Values
from zoo.tuning.state import SearchState

_INITIAL_RANDOM_TRIALS = 6  # KerasTuner would draw three for each setting, which is most of a short search
_MAX_DUPLICATES = 20  # in a row, after which a finite space is nearly exhausted


class Sampler:
    """Draws from the search's space and, by building it, from that of a user's hypermodel."""

    def __init__(self, state: SearchState, plan: TrainingPlan) -> None:
        self._state, self._plan = state, plan
        self._hypermodel = plan.user_network and construction.load_hypermodel(
            plan.user_network, plan.schema.outputs, plan.schema.shape
        )
        self.has_custom_fit = hypermodels.has_custom_fit(self._hypermodel)
        # KerasTuner takes 0 for "no seed", and counts up from its seed, so adjacent seeds would share trials.
        self._seed = (state.recipe.seed * 1_000_003) % 2**31 + 1
        self._objective = keras_tuner.Objective("score", state.direction)
        self._random_oracle = keras_tuner.oracles.RandomSearchOracle(self._objective, seed=self._seed)
        self._points: Iterator[Values] | None = None

    def get_untuned_values(self) -> Values:
        """Return the recipe's own values, and the defaults of a user's hypermodel."""
        defaults = {hyperparameter.name: hyperparameter.default for hyperparameter in self._list_active({})}
        zoo_names = space.list_hyperparameter_names(self._state.space, self._state.recipe)
        user_defaults = {name: value for name, value in defaults.items() if name not in zoo_names}
        return space.get_recipe_values(self._state.space, self._state.recipe) | user_defaults

    def sample_values(self, pending: list[Values]) -> Values | None:
        """Return values that neither a trial nor `pending` has, or None if the space is exhausted."""
        state = self._state
        # The defaults of a user's hypermodel are a point of its space, which the untuned trial covers.
        trials = state.list_tuned_trials() if state.space else state.trials
        tried = [trial.hyperparameters for trial in trials] + pending
        if self._points is None:
            self._list_active({})
            self._points = self._iterate_grid({}) if state.limits.strategy == "grid" else self._iterate_random()
        candidates = self._points
        if state.limits.strategy == "bayesian":  # if it repeats its best point, a random one follows
            candidates = itertools.chain(self._propose_bayesian(), candidates)
        decoded = (space.decode_values(state.space, values) for values in candidates)
        return next((values for values in decoded if values not in tried), None)

    def _list_active(self, values: Values) -> list[Any]:
        """Return the hyperparameters that a trial with these values uses, and add new ones to the known space."""
        hp = keras_tuner.HyperParameters()
        hp.values = self._state.recipe.arguments | values
        declare_space(hp, self._state.space, self._state.recipe)
        if self._hypermodel:
            fixed_names = self._state.recipe.arguments.keys() - self._state.space.keys()
            with suppress(Exception), seed_generators(0):  # an invalid point fails in its trial, with its reason
                self._hypermodel.declare_hyperparameters(hp)
                self._hypermodel.build(hp)
            fit_config = {"space": self._state.fit_space or [], "values": {}}
            hp.merge(keras_tuner.HyperParameters.from_config(fit_config), overwrite=False)
            active = {
                item.name: item for item in reversed(hp.space) if hp.is_active(item) and item.name not in fixed_names
            }
            declared = [item for item in hp.space if active.get(item.name) is item]
        else:
            declared = hp.space
        self._random_oracle.hyperparameters.merge(declared, overwrite=False)
        return [hyperparameter for hyperparameter in declared if hp.is_active(hyperparameter)]

    def _complete_values(self, values: Values, seeds: Iterator[int]) -> Values:
        """Draw the hyperparameters that only these values bring into use, and drop those that they leave unused."""
        while True:
            active = self._list_active(values)
            missing = [hyperparameter for hyperparameter in active if hyperparameter.name not in values]
            if not missing:
                return {hyperparameter.name: values[hyperparameter.name] for hyperparameter in active}
            values = values | {item.name: item.random_sample(next(seeds)) for item in missing}

    def _iterate_random(self) -> Iterator[Values]:
        """Yield random points, and then those of a finite space that they missed."""
        points, duplicate_count, seeds = [], 0, itertools.count(2**31 + self._seed)
        while duplicate_count < _MAX_DUPLICATES:
            values = self._complete_values(self._random_oracle.populate_space("")["values"] or {}, seeds)
            duplicate_count = duplicate_count + 1 if values in points else 0
            if not duplicate_count:
                points.append(values)
                yield values
        yield from self._iterate_grid({})

    def _iterate_grid(self, chosen: Values) -> Iterator[Values]:
        """KerasTuner's grid oracle yields a point only after the previous one ends, so few could run at once."""
        hyperparameter = next((item for item in self._list_active(chosen) if item.name not in chosen), None)
        if hyperparameter is None:
            yield chosen
            return
        for value in hyperparameter.values:
            yield from self._iterate_grid(chosen | {hyperparameter.name: value})

    def _propose_bayesian(self) -> list[Values]:
        """Return the point that KerasTuner's Gaussian process proposes, once there are enough scores to fit it to."""
        scored = [trial for trial in self._state.list_tuned_trials() if trial.score is not None]
        if len(scored) < _INITIAL_RANDOM_TRIALS:
            return []
        hp = self._random_oracle.get_space()
        oracle = keras_tuner.oracles.BayesianOptimizationOracle(
            self._objective, num_initial_points=2, seed=self._seed, hyperparameters=hp
        )
        for record in scored:
            if record.length == min(trial.length for trial in scored):
                trial = oracle.trials[record.number] = Trial(hp.copy(), str(record.number), status="COMPLETED")
                trial.hyperparameters.values = space.encode_values(self._state.space, record.hyperparameters)
                trial.score = record.score
        with warnings.catch_warnings(action="ignore"):  # of scikit-learn's optimizer
            values = oracle.populate_space("")["values"] or {}
        for item in hp.space:  # at the upper end of an integer range, KerasTuner returns the maximum plus one
            if item.name in values and hasattr(item, "max_value"):
                values[item.name] = type(item.default)(min(max(values[item.name], item.min_value), item.max_value))
        return [self._complete_values(values, itertools.count(self._seed + len(scored)))]

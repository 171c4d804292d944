"""Successive halving: many trials get a short training, and the best of each round a longer one.

Each round trains from the start, with a schedule of its own length: a score from the middle of a long learning-rate
cycle says little about its end.
"""

import math

from zoo.training.plan import TrainingPlan
from zoo.tuning.state import Bracket, SearchState, TrialRecord

# Hyperband's three brackets, for a factor of three. Li and others (2018), arXiv:1603.06560.
HYPERBAND_BRACKETS: list[Bracket] = [[(9, 1 / 9), (3, 1 / 3), (1, 1.0)], [(5, 1 / 3), (2, 1.0)], [(3, 1.0)]]
_REDUCTION_FACTOR = 4
# A shorter round takes little less time than its tracing, and its scores are mostly noise.
_MIN_STEPS, _MIN_INPUT_VALUES = 50, 5_000_000


def create_bracket(trial_count: int, plan: TrainingPlan, seed_count: int) -> Bracket:
    """With one seed, a last round of one trial is omitted, as the best trial's run takes its place."""
    values_per_step = plan.batch_size * math.prod(plan.dataset.schema.shape)
    min_length = max(_MIN_STEPS, _MIN_INPUT_VALUES / values_per_step) / plan.step_count
    length = 1.0
    for min_trial_count in (3, 8):
        if trial_count >= min_trial_count and length / _REDUCTION_FACTOR >= min_length:
            length /= _REDUCTION_FACTOR
    bracket = [(trial_count, length)]
    while length < 1 and (trial_count >= 2 * _REDUCTION_FACTOR or seed_count > 1):
        trial_count, length = max(trial_count // _REDUCTION_FACTOR, 1), length * _REDUCTION_FACTOR
        bracket.append((trial_count, length))
    return bracket


def find_promotions(state: SearchState, bracket_index: int) -> list[tuple[TrialRecord, float]]:
    """Return the trials that are due for a longer training, each with that length."""
    trials = [trial for trial in state.trials if trial.bracket_index == bracket_index]
    for round_index, (count, length) in enumerate(state.brackets[bracket_index][1:]):
        if any(len(trial.round_scores) <= round_index for trial in trials):
            break
        scores = {trial.number: trial.round_scores[round_index] for trial in trials}
        trials = [trial for trial in trials if scores[trial.number] is not None]
        trials.sort(key=lambda trial: (-state.get_signed_score(scores[trial.number]), trial.parameters or 0))
        trials = trials[:count]
        if promotions := [(trial, length) for trial in trials if len(trial.round_scores) == round_index + 1]:
            return promotions
    return []

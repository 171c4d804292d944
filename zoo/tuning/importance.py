"""Estimate how much each searched setting affected the score.

An additive model is fitted to the trials by least squares, and its R² is divided among the settings by averaging over
the orders in which they can enter it: the LMG method (Lindeman, Merenda and Gold, 1980). On a complete grid, each
share is that of the setting's main effect in an analysis of variance.
"""

import itertools
import math
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.runs.scores import Z_95
from zoo.tuning.objective import format_difference
from zoo.tuning.space import Values
from zoo.tuning.state import UNTUNED, SearchState

_MAX_ORDER_COUNT = 120  # all the orders of five settings

type Sample = list[tuple[Values, float]]


@dataclass(frozen=True)
class Analysis:
    conclusion: str
    importance: dict[str, float] | None = None  # each setting's share of the scores' variance
    effects: dict[str, dict[str, Any]] | None = None


def analyze_search(state: SearchState, full_step_count: int) -> Analysis:
    """Use the largest group of trials that were trained for the same length."""
    samples = group_scores_by_length(state, full_step_count)
    length, sample = max(samples.items(), key=lambda item: (len(item[1]), item[0]), default=(1.0, []))
    names = list_varied_names([values for values, _ in sample])
    features = {name: _encode_setting([values.get(name) for values, _ in sample], len(names)) for name in names}
    required_count = 2 + max(sum(columns.shape[1] for columns in features.values()), 1)
    if len(sample) < required_count or not names:
        return Analysis(
            f"There are too few trials of equal length to tell which setting mattered: {len(sample)}, "
            f"and it takes {required_count} or more."
        )
    scores = np.array([score for _, score in sample])
    margins = [trial.margin for trial in state.trials if trial.margin]
    importance = _decompose_variance(features, scores)
    effects = _estimate_effects(features, scores, sample, state, float(np.median(margins or [0])) / Z_95)
    phrases = [
        f"{name}: {format_difference(state.metric, effect['size']) if effect['significant'] else 'within noise'}"
        for name, effect in sorted(effects.items(), key=lambda item: (not item[1]["significant"], -item[1]["size"]))
    ]
    scope = f"{len(sample)} trials" + (f" of {length:.0%} of the full length" if length < 1 else "")
    conclusion = f"Effect on validation {state.metric.replace('_', ' ')}, over {scope}: {'; '.join(phrases)}."
    return Analysis(conclusion, importance, effects)


def group_scores_by_length(state: SearchState, full_step_count: int) -> dict[float, Sample]:
    """Return every round's score. The untuned recipe counts only for a user's hypermodel, as a point of its space."""
    samples: dict[float, Sample] = defaultdict(list)
    for trial in state.trials:
        if trial.number == UNTUNED:
            lengths = [] if state.space else [1.0]
        elif trial.bracket_index is None:
            lengths = [state.steps / full_step_count]
        else:
            lengths = [length for _, length in state.brackets[trial.bracket_index]]
        for length, score in zip(lengths, trial.round_scores or [trial.score], strict=False):
            if score is not None:
                samples[length].append((trial.hyperparameters, score))
    return samples


def list_varied_names(points: list[Values]) -> list[str]:
    names = sorted({name for values in points for name in values})
    return [name for name in names if len({str(values[name]) for values in points if name in values}) > 1]


def _encode_setting(values: list[Any], setting_count: int) -> np.ndarray:
    """Return centered columns: one-hot for a few levels, otherwise a line or a parabola. None is an inactive value."""
    is_active = np.array([value is not None for value in values])
    active_values = [value for value in values if value is not None]
    levels = sorted(set(map(str, active_values)))
    if all(type(value) in (int, float) for value in active_values) and len(levels) > max(2, len(values) // 3):
        x = np.array(active_values, float)
        x = np.log(x) if 0 < 3 * x.min() <= x.max() else x
        x = (x - x.mean()) / x.std()
        columns = np.column_stack([x, x**2] if len(values) >= 4 * setting_count + 2 else [x])
    else:
        columns = np.array([[str(value) == level for level in levels[1:]] for value in active_values], float)
    encoded = np.zeros((len(values), columns.shape[1]))
    encoded[is_active] = columns - columns.mean(axis=0)
    return encoded


def _decompose_variance(features: dict[str, np.ndarray], scores: np.ndarray) -> dict[str, float]:
    centered, names, rng = scores - scores.mean(), list(features), np.random.default_rng(0)
    orders: list[Any] = [rng.permutation(names).tolist() for _ in range(_MAX_ORDER_COUNT)]
    if math.factorial(len(names)) <= _MAX_ORDER_COUNT:
        orders = list(itertools.permutations(names))
    shares = dict.fromkeys(names, 0.0)
    for order in orders:
        explained = 0.0
        for count, name in enumerate(order, 1):
            design = np.hstack([features[entered] for entered in order[:count]])
            fitted = design @ np.linalg.lstsq(design, centered)[0]
            r_squared = float(fitted @ fitted / (centered @ centered)) if centered.any() else 0.0
            shares[name] += (r_squared - explained) / len(orders)
            explained = r_squared
    return {name: round(min(max(share, 0.0), 1.0), 6) for name, share in shares.items()}


def _estimate_effects(
    features: dict[str, np.ndarray], scores: np.ndarray, sample: Sample, state: SearchState, sampling_error: float
) -> dict[str, dict[str, Any]]:
    """Return the fitted difference between each setting's best and worst value, and whether it exceeds the noise."""
    design, centered = np.hstack(list(features.values())), scores - scores.mean()
    coefficients = np.linalg.pinv(design) @ centered
    residuals = centered - design @ coefficients
    residual_variance = residuals @ residuals / max(len(scores) - 1 - np.linalg.matrix_rank(design), 1)
    covariance = max(residual_variance, sampling_error**2) * np.linalg.pinv(design.T @ design)
    effects, start = {}, 0
    for name, columns in features.items():
        block, start = slice(start, start + columns.shape[1]), start + columns.shape[1]
        indices = [index for index, (values, _) in enumerate(sample) if name in values]
        indices.sort(key=lambda index: state.get_signed_score(float(columns[index] @ coefficients[block])))
        contrast = columns[indices[-1]] - columns[indices[0]]
        size, error = abs(contrast @ coefficients[block]), math.sqrt(contrast @ covariance[block, block] @ contrast)
        best_value = sample[indices[-1]][0][name]
        effects[name] = {"size": float(size), "best": best_value, "significant": bool(size > max(2.5 * error, 1e-12))}
    return effects

"""search.png: each trial's score against the searched settings, or a heat map for a grid of two."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter

from zoo.runs import figures
from zoo.tuning import importance, space
from zoo.tuning.objective import format_score
from zoo.tuning.state import UNTUNED, SearchState, TrialRecord

_MAX_HEAT_MAP_SIDE = 12


def render_search(name: str, state: SearchState) -> bytes:
    return figures.render_figure(lambda: draw_search(state))


def draw_search(state: SearchState) -> Figure:
    trials = [trial for trial in state.rank_trials() if trial.score is not None]
    searched = [trial for trial in trials if trial.number != UNTUNED or not state.space] or trials
    names = importance.list_varied_names([trial.hyperparameters for trial in searched])
    names = names or sorted(searched[0].hyperparameters)
    is_grid_of_two = len(names) == 2 and all(
        len(_list_levels(searched, name)) <= _MAX_HEAT_MAP_SIDE
        and all(name in trial.hyperparameters for trial in searched)
        for name in names
    )
    if state.limits.strategy == "grid" and is_grid_of_two:
        return _draw_heat_map(state, searched, *names)
    return _draw_scatter_plots(state, trials, names)


def _draw_heat_map(state: SearchState, trials: list[TrialRecord], x_name: str, y_name: str) -> Figure:
    x_levels, y_levels = _list_levels(trials, x_name), _list_levels(trials, y_name)
    figure = Figure((max(0.9 * len(x_levels) + 2.5, 6), max(0.6 * len(y_levels) + 1.5, 4)), layout="constrained")
    axes, scores = figure.subplots(), np.full((len(y_levels), len(x_levels)), np.nan)
    for trial in trials:
        row, column = y_levels.index(trial.hyperparameters[y_name]), x_levels.index(trial.hyperparameters[x_name])
        scores[row, column] = trial.score
        label = format_score(state.metric, scores[row, column]) + (
            "\nselected" if trial.number == state.best_trial else ""
        )
        axes.text(column, row, label, ha="center", va="center", bbox={"color": "white", "alpha": 0.8, "linewidth": 0})
    image = axes.imshow(
        scores, cmap="viridis" if state.direction == "max" else "viridis_r", origin="lower", aspect="auto"
    )
    figure.colorbar(image, format=PercentFormatter(1) if "accuracy" in state.metric else None)
    axes.set_xticks(range(len(x_levels)), map(_format_level, x_levels))
    axes.set_yticks(range(len(y_levels)), map(_format_level, y_levels))
    title, untuned = f"Validation {state.metric.replace('_', ' ')}", state.find_trial(UNTUNED)
    if untuned and untuned.score is not None and untuned not in trials:
        title += f"\nThe untuned recipe: {format_score(state.metric, untuned.score)}"
        title += ", selected" if state.best_trial == UNTUNED else ""
    axes.set(xlabel=x_name, ylabel=y_name, title=title)
    return figure


def _draw_scatter_plots(state: SearchState, trials: list[TrialRecord], names: list[str]) -> Figure:
    """Draw a panel for each setting, with a color for each length of training."""
    lengths = sorted({trial.length for trial in trials}, reverse=True)
    column_count = min(max(len(names), 1), 4)
    row_count = max(math.ceil(len(names) / column_count), 1)
    figure = Figure((max(3 * column_count + 0.8, 6), 3.1 * row_count + 0.7), layout="constrained")
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False)
    legend: dict[str, Any] = {}
    for axes, name in zip(panels.flat, names, strict=False):
        members = [trial for trial in trials if name in trial.hyperparameters]
        for trial, x in zip(members, _set_up_axis(axes, state, members, name), strict=True):
            label = "full length" if trial.length == 1 else f"{trial.length:.0%} of the length"
            legend[label] = axes.scatter(x, trial.score, s=20, color=f"C{lengths.index(trial.length)}")
            for label, number, marker, size in (
                ("selected", state.best_trial, "*", 220),
                ("untuned", UNTUNED, "s", 80),
            ):
                if trial.number == number:
                    legend[label] = axes.scatter(
                        x, trial.score, size, marker=marker, facecolors="none", edgecolors="black"
                    )
        axes.set_xlabel(name)
    for axes in panels.flat[len(names) :]:
        axes.set_axis_off()
    scores = [trial.score or 0 for trial in trials]
    if "accuracy" in state.metric:
        panels[0, 0].yaxis.set_major_formatter(PercentFormatter(1))
    elif 0 < 10 * min(scores) < max(scores):
        figures.use_log_scale(panels[0, 0], "y")
    panels[0, 0].set_ylabel(f"validation {state.metric.replace('_', ' ')}")
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=1 + 2 * column_count)
    figure.suptitle("Each trial's score against its settings")
    return figure


def _set_up_axis(axes: Axes, state: SearchState, trials: list[TrialRecord], name: str) -> list[float]:
    """Return each trial's position. A range is drawn to scale, and choices are evenly spaced."""
    values, levels = [trial.hyperparameters[name] for trial in trials], _list_levels(trials, name)
    is_range = isinstance(state.space.get("units" if name.startswith("units_") else name), space.Range)
    if all(type(value) in (int, float) for value in values) and (is_range or len(levels) > 8):
        if 0 < 10 * min(values) <= max(values) and name != "dropout":
            figures.use_log_scale(axes, "x")
            if max(values) > 300 * min(values):
                axes.xaxis.set_major_locator(LogLocator(numticks=4))
        else:
            axes.locator_params("x", nbins=4)
        return values
    labels = list(map(_format_level, levels))
    axes.set_xticks(range(len(levels)), labels, rotation=90 if len(labels) * max(map(len, labels)) > 28 else 0)
    axes.set_xlim(-0.5, len(levels) - 0.5)
    return [levels.index(value) for value in values]


def _list_levels(trials: list[TrialRecord], name: str) -> list[Any]:
    levels = list(
        {str(value): value for trial in trials if (value := trial.hyperparameters.get(name)) is not None}.values()
    )
    return sorted(levels, key=None if all(type(level) in (int, float) for level in levels) else str)


def _format_level(level: Any) -> str:
    return f"{level:.4g}" if isinstance(level, float) else figures.truncate_text(level)

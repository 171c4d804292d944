"""A trial in TensorBoard: one run, with its curves and its row in the HParams tab.

A running TensorBoard keeps every point that it has read, and a row's first settings. So each length of training has
tags of its own, and the `trial/` curves and the row are written once, when the trial can no longer be promoted.

The tab has one table for all searches, and its plots drop a trial that lacks a column, so all have the same columns.
"""

import zlib
from pathlib import Path
from typing import Any

from tensorboard.plugins.hparams import api_pb2, metadata, plugin_data_pb2, summary_v2

from zoo import runs
from zoo.callbacks import TensorBoard
from zoo.system.events import EventWriter, create_value
from zoo.tuning import space
from zoo.tuning.state import UNTUNED, SearchState, TrialRecord

# The tab opens with five settings, those that are declared to differ first. They fill a window of 1366 pixels and
# the metrics follow them, so the score is a setting too.
_VISIBLE_SETTINGS = {"search": str, "hidden": str, "learning_rate": float, "dropout": float, "score": float}
_OTHER_SETTINGS = dict.fromkeys(("other", "network", "metric", "status"), str) | dict.fromkeys(
    ("trial", "layers", "batch_size", "weight_decay", "parameters", "steps", "seconds", "length"), float
)
_METRICS = {"val_score": "Validation score", "selected": "Selected"}


def log_round(directory: Path, trial: TrialRecord, history: runs.History) -> None:
    """Store a training's history, and log it now if a longer training may follow."""
    trial_directory = _get_directory(directory, trial)
    trial_directory.mkdir(parents=True, exist_ok=True)
    (trial_directory / runs.HISTORY).unlink(missing_ok=True)
    runs.write_history(trial_directory, history)
    if trial.length < 1:
        _write_curves(trial_directory, f"trial at {trial.length:.0%} of the steps", history)


def log_final_trials(directory: Path, state: SearchState, pending_numbers: set[int] | None) -> None:
    """Log the trials that have had their last training. Without `pending_numbers`, the search is over, and all have."""
    for trial in state.rank_trials():
        if trial.number not in state.logged_trials and (
            pending_numbers is None or _is_final(trial, state, pending_numbers)
        ):
            state.logged_trials.append(trial.number)
            trial_directory = _get_directory(directory, trial)
            history = runs.read_history(trial_directory) if (trial_directory / runs.HISTORY).exists() else []
            if history and trial.score is not None:
                history[-1]["val_score"] = trial.score
            _write_curves(trial_directory, "trial", [row | {"selected": 0} for row in history])
            _write_row(directory, state, trial)


def log_selection(directory: Path, state: SearchState, previous_best: TrialRecord | None) -> None:
    """Mark the selected trial. Of two points at one step, TensorBoard shows the later."""
    log_final_trials(directory, state, None)
    for trial in filter(None, (previous_best, state.find_trial(state.best_trial))):
        scalars = {"trial/selected": float(trial.number == state.best_trial), "trial/val_score": trial.score or 0.0}
        EventWriter(_get_directory(directory, trial)).write_scalars(scalars, trial.steps)


def _is_final(trial: TrialRecord, state: SearchState, pending_numbers: set[int]) -> bool:
    if trial.length == 1 or trial.status == "failed":
        return True
    peers = [other for other in state.trials if other.bracket_index == trial.bracket_index is not None]
    is_outlasted = any(len(other.round_scores) > len(trial.round_scores) for other in peers)
    return is_outlasted and trial.number not in pending_numbers


def _get_directory(directory: Path, trial: TrialRecord) -> Path:
    return directory / "trials" / f"{trial.number:03}"


def _write_curves(trial_directory: Path, tag_prefix: str, history: runs.History) -> None:
    TensorBoard(trial_directory, get_rows=lambda: history, tag_prefix=tag_prefix).write_rows()


def _write_row(directory: Path, state: SearchState, trial: TrialRecord) -> None:
    # Directories in different locations may have one name, and TensorBoard would merge rows of one name.
    search_id = f"{zlib.crc32(bytes(directory.resolve())) % 0x10000:04x}"
    notes = [
        note
        for note, applies in (("untuned", trial.number == UNTUNED), ("failed", trial.status == "failed"))
        if applies
    ]
    name = " ".join([state.recipe.network, search_id, f"#{trial.number:03}", *notes])
    settings = _describe_settings(state, trial) | {"search": f"{directory.resolve().name} {search_id}"}
    status = api_pb2.STATUS_FAILURE if trial.status == "failed" else api_pb2.STATUS_SUCCESS
    values = [
        _create_summary(metadata.EXPERIMENT_TAG, experiment=_describe_columns()),
        *summary_v2.hparams_pb(settings, trial_id=name).value,
        _create_summary(metadata.SESSION_END_INFO_TAG, session_end_info={"status": status}),
    ]
    EventWriter(_get_directory(directory, trial)).write_values(values, 0)


def _describe_settings(state: SearchState, trial: TrialRecord) -> dict[str, Any]:
    values = trial.hyperparameters
    recipe = state.recipe if trial.number == UNTUNED else space.apply_values(state.space, state.recipe, values)
    rates = {
        name: values[name] if isinstance(values.get(name), float | int) else getattr(recipe, name) or 0.0
        for name in ("dropout", "learning_rate")
    }
    shape_names = (
        {"hidden", "layers", *(name for name in values if name.startswith("units_"))} if recipe.hidden else set()
    )
    other = [
        f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
        for name, value in values.items()
        if name not in {*rates, *shape_names}
    ]
    return rates | {
        "network": recipe.network,
        "hidden": ",".join(map(str, recipe.hidden or ())) or "none",
        "other": " ".join(other) or "none",
        "metric": state.metric,
        "trial": trial.number,
        "status": trial.status,
        **({} if trial.score is None else {"score": trial.score}),
        "layers": len(recipe.hidden or ()),
        "batch_size": recipe.batch_size,
        "weight_decay": recipe.weight_decay,
        **{name: getattr(trial, name) or 0 for name in ("parameters", "steps", "seconds", "length")},
    }


def _describe_columns() -> dict[str, Any]:
    data_types = {str: api_pb2.DATA_TYPE_STRING, float: api_pb2.DATA_TYPE_FLOAT64}
    return {
        "hparam_infos": [
            {"name": name, "type": data_types[value_type], "differs": name in _VISIBLE_SETTINGS}
            for name, value_type in (_VISIBLE_SETTINGS | _OTHER_SETTINGS).items()
        ],
        "metric_infos": [{"name": {"tag": f"trial/{tag}"}, "display_name": title} for tag, title in _METRICS.items()],
    }


def _create_summary(tag: str, **content: Any) -> Any:
    return create_value(tag, 0.0, metadata.create_summary_metadata(plugin_data_pb2.HParamsPluginData(**content)))

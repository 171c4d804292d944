"""Each command's result, as lines for people."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo import runs as run_folders
from zoo.cli.text import figure, figures, setting, table
from zoo.system.interrupts import command, shell_line

if TYPE_CHECKING:
    from zoo.inference.run import Run
    from zoo.tuning.search import Search

_FEW_WEIGHTS = 100
_MATRIX_CLASSES = 30
_TRIALS = 20
_MIN_BALANCED_ACCURACY = 0.6  # a constant prediction scores 0.5 at most


def run(finished: Run, board: Path | None = None) -> Iterator[str]:
    metrics = finished.metrics
    # A worker's machine need not have the chief's folder.
    recipe = (
        run_folders.read_manifest(finished.path).recipe if (finished.path / run_folders.MANIFEST).exists() else None
    )
    yield ""
    if recipe and recipe.data == "quadratic" and metrics["parameters"] <= _FEW_WEIGHTS:
        yield "Learned weights"
        for layer in finished.network.layers:
            for weight in layer.weights:
                yield f"  {f'{layer.name}/{weight.name}':16}" + "".join(
                    f"{value:8.3f}" for value in weight.numpy().flat
                )
        yield ""
    for split in ("train", "validation", "test"):
        if split in metrics:
            yield f"{split.title():12} {figures(metrics[split])}"
    if "last_report" in metrics:
        yield f"{'Last report':12} {figures(metrics['last_report'])}, from the training steps"
    yield from metrics.get("notes", ())
    if recipe and recipe.published:
        yield f"{'Published':12} {recipe.published}"
    if recipe and recipe.data not in ("mnist", "quadratic"):
        yield f"{'Baseline':12} {figures(metrics['baseline'])} by always guessing {_guess(metrics['baseline'])}"
    yield from _verdict(metrics["test"], metrics["baseline"])
    if "best_step" in metrics:
        yield f"{'Weights':12} from step {metrics['best_step']:,}, which had the lowest validation loss"
    seconds = metrics["seconds"]
    yield f"{'Time':12} {seconds['train']:.1f} s for {metrics['steps']:,} steps, {seconds['total']:.1f} s in all"
    yield from _where(finished.path, board or finished.path)


def seeds(finished: list[Run], summary: dict[str, Any]) -> Iterator[str]:
    name = "accuracy" if "accuracy" in summary["test"] else "mse"
    splits = ("validation", "test")
    rows = [
        [
            one.metrics["seed"],
            *(figure(name, one.metrics[split][name]) for split in splits),
            f"{one.metrics['seconds']['train']:.1f}",
        ]
        for one in finished
    ]
    yield ""
    yield from table(("seed", "validation", "test", "seconds"), rows, ">>>>")
    yield ""
    for split in splits:
        mean, std, low, high = (figure(name, value) for value in summary[split][name].values())
        yield f"{split.title():12} {name}: mean {mean}, standard deviation {std}, range {low} to {high}"
    yield from _where(finished[0].path.parent, finished[0].path.parent)


def format_search(search: Search) -> Iterator[str]:
    from zoo.tuning.objective import format_score

    trials, best_run, best = search.trials, search.run, search.best
    if not (best_run and best and search.path):
        yield "The chief has the results."
        return
    names = sorted({name for trial in trials for name in trial["hyperparameters"]})
    completed = [trial for trial in trials if trial["status"] == "completed"]
    rows = [
        [
            rank,
            trial["trial"] or "untuned",
            *(setting(trial["hyperparameters"].get(name, "")) for name in names),
            format_score(search.metric, trial["score"]),
            *(f"{trial[key]:,}" for key in ("steps", "parameters")),
            f"{trial['seconds']:.1f}",
        ]
        for rank, trial in enumerate(completed[:_TRIALS], 1)
    ]
    header = ("rank", "trial", *names, f"validation {search.metric}", "steps", "parameters", "seconds")
    yield ""
    yield from table(header, rows, ">" * len(header))
    for trial in [trial for trial in trials if trial["status"] == "failed"][:_TRIALS]:
        yield f"Trial {trial['trial']} failed: {trial['reason']}"
    tuned_count = len(trials) - bool(search.default)
    count = f"{tuned_count} trial{'s' * (tuned_count != 1)}{' and the untuned recipe' if search.default else ''}"
    yield f"{count} in {search.seconds:.0f} s; all are in {search.path / 'trials.csv'}"
    if search.tied > 1:
        yield f"The top {search.tied} are within the validation split's sampling error of each other."
    yield ""
    yield from _format_gain(search, best)
    yield from run(best_run, search.path)
    network = best_run.user_network.get_command_arguments() if best_run.user_network else [best_run.metrics["network"]]
    yield f"{'Repeat it':12} {command('train', *network, '--recipe', best['recipe'])}"
    yield ""
    yield search.conclusion


def _format_gain(search: Search, best: dict[str, Any]) -> Iterator[str]:
    from zoo.tuning.objective import format_difference, format_score

    metric, gain, untuned = search.metric, search.gain, search.default
    if untuned and best["trial"] == untuned["trial"]:
        yield "No trial clearly beat the untuned recipe, so that is selected."
        return
    yield f"Trial {best['trial']} is selected."
    if gain and untuned:
        yield (
            f"Its validation {metric.replace('_', ' ')} is better by {format_difference(metric, gain['value'])} than "
            f"the untuned recipe's {format_score(metric, untuned['score'])}."
        )
        if gain["interval"]:
            low, high = (format_difference(metric, bound) for bound in gain["interval"])
            caveat = ", so the gain may be noise" if gain["interval"][0] <= 0 else ""
            yield f"The 95% interval is {low.removesuffix(' points')} to {high}{caveat}."


def evaluation(scores: dict[str, Any]) -> Iterator[str]:
    name = "accuracy" if "accuracy" in scores else "mse"
    low, high = (figure(name, end) for end in scores["interval"])
    yield f"Test {figures(scores)}; 95% interval for the {name}: {low} to {high}"
    yield from _verdict(scores, scores["baseline"])
    if classes := scores.get("classes"):
        yield f"Expected calibration error {scores['calibration_error']:.2%}: the gap between confidence and accuracy"
        rows = [
            [one["label"], figure("precision", one["precision"]), figure("recall", one["recall"]), one["examples"]]
            for one in classes
        ]
        yield ""
        yield from table(("class", "precision", "recall", "examples"), rows, "<>>>")
        yield ""
        if len(classes) > _MATRIX_CLASSES:
            if "confusion_matrix" in scores:
                yield "The confusion matrix is too wide to show; --json has it."
            return
        labels = [one["label"] for one in classes]
        counts = [[label, *row] for label, row in zip(labels, scores["confusion_matrix"], strict=True)]
        yield from table(["true \\ answer", *labels], counts, "<" + ">" * len(labels))


def export(report: dict[str, Any]) -> Iterator[str]:
    yield f"Wrote {report['output']}"
    yield f"In its own runtime, its answers are within {report['largest_difference']:.1g} of the model's."
    yield f"Its input, output and classes are described in {report['contract']}"


def listing(document: dict[str, Any]) -> Iterator[str]:
    for name, network in document["networks"].items():
        yield f"{name}: {network['description']} (takes {' or '.join(network['accepts']).replace('table', 'tables')})"
        yield from (f"  {recipe:16}{description}" for recipe, description in network["recipes"].items())
    yield ""
    yield "Data sets"
    yield from (f"  {name:16}{description}" for name, description in document["data"].items())


def runs(rows: list[dict[str, Any]]) -> Iterator[str]:
    if not rows:
        yield f"No runs yet. Start one with: {command('train', 'mlp')}"
        return
    cells = [
        [
            row["run_dir"],
            row["status"],
            row.get("network", ""),
            row.get("recipe", ""),
            Path(row.get("data", "")).name,
            *(_headline(row.get(split, {})) for split in ("validation", "test")),
            f"{row['seconds']['train']:.1f}" if "seconds" in row else "",
            row.get("error") or _format_settings(row["settings"]),
        ]
        for row in rows
    ]
    header: tuple[str, ...] = (
        "run",
        "status",
        "network",
        "recipe",
        "data",
        "validation",
        "test",
        "seconds",
        "settings that differ",
    )
    yield from table(header, cells, "<<<<<>>><")
    if groups := {row["seeds"]["run_dirs"][0]: row for row in rows if "seeds" in row}:
        yield ""
        yield "Runs that differ only in their seed, as mean ± standard deviation"
        cells = [
            [
                os.path.commonpath(row["seeds"]["run_dirs"]),
                setting(row["seeds"]["seeds"]),
                *(row[key] for key in ("network", "recipe")),
                Path(row["data"]).name,
                *(_format_spread(row["seeds"][split]) for split in ("validation", "test")),
                _format_settings(row["settings"] | {"seed": None}),
            ]
            for row in groups.values()
        ]
        header = ("under", "seeds", "network", "recipe", "data", "validation", "test", "settings that differ")
        yield from table(header, cells, "<<<<<>><")


def _format_settings(values: dict[str, Any]) -> str:
    return " ".join(f"{name}={setting(value)}" for name, value in values.items() if value is not None)


def _format_spread(statistics: dict[str, dict[str, float]]) -> str:
    name = "accuracy" if "accuracy" in statistics else "mse"
    mean, deviation = (figure(name, statistics[name][key]) for key in ("mean", "std"))
    return f"{'MSE ' if name == 'mse' else ''}{mean} ± {deviation}"


def _guess(baseline: dict[str, Any]) -> str:
    return repr(baseline["guess"]) if "accuracy" in baseline else f"the mean, {baseline['guess']:.4g}"


def _verdict(test: dict[str, Any], baseline: dict[str, Any]) -> Iterator[str]:
    if "accuracy" in test:
        lead = test["accuracy"] - baseline["accuracy"]
        luck = 1.645 * (baseline["accuracy"] * (1 - baseline["accuracy"]) / test["examples"]) ** 0.5  # one-sided, 95%
    else:
        lead, luck = baseline["mse"] - test["mse"], 0
    if lead < luck and test.get("balanced_accuracy", 0) > _MIN_BALANCED_ACCURACY:
        yield f"Always guessing {_guess(baseline)} is no less accurate, but finds none of the other classes."
    elif lead <= 0:
        yield f"This model does not beat always guessing {_guess(baseline)}."
    elif lead < luck:
        yield f"This model does not beat always guessing {_guess(baseline)} by more than luck could."


def _headline(scores: dict[str, float]) -> str:
    if "accuracy" in scores:
        return figure("accuracy", scores["accuracy"])
    return f"MSE {figure('mse', scores['mse'])}" if "mse" in scores else ""


def _where(folder: Path, board: Path) -> Iterator[str]:
    yield f"{'Run':12} {folder}"
    yield f"{'TensorBoard':12} {shell_line('tensorboard', '--logdir', str(board))}"

"""List runs, and compare their settings and metrics."""

import os
import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from zoo import runs
from zoo.errors import InputError
from zoo.recipes import catalog, settings
from zoo.system import files

# These have columns of their own, or do not change what is trained.
_NOT_SETTINGS = {"network", "name", "data", "description", "published", "base_network", "from_compile"}
_MAX_PLOTTED_RUNS = 10  # each has a color of its own


def list_runs(directory: str | Path | None = None) -> list[dict[str, Any]]:
    """Describe each run under `directory`. `settings` has those that differ among runs of one network and recipe."""
    if directory and not Path(directory).is_dir():
        raise InputError(f"There is no directory {directory}.")
    rows = [_describe_run(path) for path in find_runs(Path(directory or runs.LOGS))]
    _add_seed_summaries(rows)
    groups = defaultdict(list)
    for row in rows:
        if "settings" in row:
            groups[row["network"], row["recipe"]].append(row)
    for group in groups.values():
        first = group[0]["settings"]
        differing = [name for name in first if any(row["settings"][name] != first[name] for row in group)]
        for row in group:
            row["settings"] = {name: row["settings"][name] for name in differing if name not in _NOT_SETTINGS}
    return rows


def _add_seed_summaries(rows: list[dict[str, Any]]) -> None:
    """Add `seeds` to the finished runs that differ only in their seed. Of two with one seed, the later counts."""
    groups: dict[bytes, dict[int, dict[str, Any]]] = defaultdict(dict)
    for row in rows:
        if row["status"] == "done":
            key = row["settings"] | {"seed": None, "published": None}
            # Nothing else identifies arrays from Python, or the code of a user's network.
            is_identified = row["data"] != settings.ARRAYS and not catalog.is_own(row["network"])
            parent = None if is_identified else str(Path(row["run_dir"]).parent)
            if is_identified or (Path(row["run_dir"]).parent / runs.SEEDS).exists():
                groups[msgspec.json.encode((key, parent))][row["settings"]["seed"]] = row
    for by_seed in groups.values():
        if len(by_seed) > 1:
            members = [by_seed[seed] | {"seed": seed} for seed in sorted(by_seed)]
            summary = summarize_seeds(members) | {"run_dirs": [member["run_dir"] for member in members]}
            for row in by_seed.values():
                row["seeds"] = summary


def plot_runs(rows: list[dict[str, Any]], path: Path) -> None:
    """Draw the learning curves of the latest runs among `rows`, which `list_runs` gave."""
    from zoo.runs import figures

    run_settings = {Path(row["run_dir"]): row["settings"] for row in rows if "settings" in row}
    directories = [directory for directory in run_settings if (directory / runs.HISTORY).exists()]
    if not directories:
        raise InputError("There is no run with a history to plot. Train one first.")
    curves = []
    for directory in sorted(directories, key=lambda directory: (directory / runs.HISTORY).stat().st_mtime)[
        -_MAX_PLOTTED_RUNS:
    ]:
        differing = " ".join(f"{name}={value}" for name, value in run_settings[directory].items() if value is not None)
        curves.append((f"{'/'.join(directory.parts[-2:])}  {differing}", runs.read_history(directory)))
    files.write_bytes(path, figures.render("several_runs", curves, len(directories)))


def summarize_seeds(results: Sequence[dict[str, Any]]) -> dict[str, Any]:
    """Return the mean, standard deviation and range of each metric over several runs' metrics."""
    summary: dict[str, Any] = {"seeds": [result["seed"] for result in results]}
    for section in ("validation", "test", "seconds"):
        names = [name for name in results[0][section] if name != "examples"]
        columns = {name: [result[section].get(name) for result in results] for name in names}
        summary[section] = {name: _compute_statistics(values) for name, values in columns.items() if None not in values}
    return summary


def _compute_statistics(values: list[float]) -> dict[str, float | None]:
    deviation = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "std": deviation, "min": min(values), "max": max(values)}


def find_runs(directory: Path) -> Iterator[Path]:
    for parent, children, names in os.walk(directory):
        children.sort()
        is_search = runs.SEARCH in names
        if is_search or {runs.MANIFEST, runs.METRICS, runs.HISTORY} & set(names):
            children[:] = [child for child in children if child not in ("train", "validation", "trials")]
            if not (is_search and runs.BEST_RUN in children):  # the best run stands for its search
                yield Path(parent)


def _describe_run(directory: Path) -> dict[str, Any]:
    row: dict[str, Any] = {"run_dir": str(directory)}
    try:
        is_search = (directory / runs.SEARCH).exists()
        recipe = (
            runs.read_json(directory / runs.SEARCH, runs.Manifest) if is_search else runs.read_manifest(directory)
        ).recipe
        row |= {"network": recipe.network, "recipe": "(search)" if is_search else recipe.name, "data": recipe.data}
        row["settings"] = msgspec.to_builtins(recipe)
        if (directory / runs.METRICS).exists():
            metrics = runs.read_metrics(directory)
            return row | {"status": "done"} | {key: metrics[key] for key in ("validation", "test", "seconds")}
    except InputError as error:
        return row | {"status": "damaged", "error": str(error)}
    if runs.is_running(directory):
        return row | {"status": "running"}
    return row | {"status": "failed" if (directory / runs.FAILURE).exists() else "interrupted"}

"""The default `mlp` beside scikit-learn on a folder of tables: `python -m benchmarks.tables FOLDER`.

All get the same rows and features, and are scored on the test split, by accuracy or R² in points. The zoo uses the
validation split to choose its weights. So boosting also runs with that split as more rows, as the linear model does,
and with early stopping by it.
"""

import argparse
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.metrics import accuracy_score, r2_score

import zoo
from benchmarks.measure import machine, markdown
from zoo import data

SCORES = ("mlp", "boosting", "boosting_more_rows", "boosting_stopped_early", "linear")
MOST_CATEGORIES = 255  # that boosting takes in one column


def compare(path: Path, options: dict[str, Any], seed: int) -> dict[str, Any]:
    dataset = data.split(data.read(path, **options), seed=seed)
    with tempfile.TemporaryDirectory() as scratch:
        run = zoo.train("mlp", data=str(path), seed=seed, run_dir=Path(scratch, "run"), verbose=False, **options)
    assert not isinstance(run, list)
    figure = "accuracy" if dataset.schema.classes else "r2"
    scores = {"mlp": run.metrics["test"][figure], **boosting(dataset, seed), "linear": linear(dataset)}
    rows = sum(len(split.y) for split in (dataset.train, dataset.validation, dataset.test))
    return (
        {"table": path.stem, "rows": rows, "figure": figure, "seed": seed}
        | {name: round(100 * score, 2) for name, score in scores.items()}
        | {"mlp_seconds": round(run.metrics["seconds"]["train"], 1)}
    )


def boosting(dataset: data.Dataset, seed: int) -> dict[str, float]:
    kind = HistGradientBoostingClassifier if dataset.schema.classes else HistGradientBoostingRegressor
    train, categorical = with_category_codes(dataset.train, dataset.schema)
    validation, test = (with_category_codes(split, dataset.schema)[0] for split in (dataset.validation, dataset.test))
    default = kind(categorical_features=categorical, random_state=seed)
    stopped = kind(categorical_features=categorical, random_state=seed, early_stopping=True, max_iter=1000)
    return {
        "boosting": default.fit(*train).score(*test),
        "boosting_more_rows": default.fit(*joined(train, validation)).score(*test),
        "boosting_stopped_early": stopped.fit(*train, X_val=validation.x, y_val=validation.y).score(*test),
    }


def linear(dataset: data.Dataset) -> float:
    """Score ridge or logistic regression, whose penalty is chosen by cross-validation."""
    model = RidgeCV(np.logspace(-3, 3, 13))
    if dataset.schema.classes:
        model = LogisticRegressionCV(l1_ratios=(0,), scoring="neg_log_loss", max_iter=1000, use_legacy_attributes=False)
    answers = model.fit(*joined(dataset.train, dataset.validation)).predict(dataset.test.x)
    return (accuracy_score if dataset.schema.classes else r2_score)(dataset.test.y, answers)


def with_category_codes(split: data.Split, schema: data.Schema) -> tuple[data.Split, list[bool]]:
    """Turn one-hot features back into one column of codes, which boosting handles itself. Also tell which those are."""
    blocks = np.split(split.x, np.cumsum([column.width for column in schema.columns])[:-1], axis=1)
    features, categorical = [], []
    for block in blocks:
        is_coded = 1 < block.shape[1] <= MOST_CATEGORIES
        features.append(np.where(block.any(axis=1), block.argmax(axis=1), np.nan) if is_coded else block)
        categorical += [True] if is_coded else [False] * block.shape[1]
    return data.Split(np.column_stack(features), split.y), categorical


def joined(*splits: data.Split) -> data.Split:
    return data.Split(np.concatenate([split.x for split in splits]), np.concatenate([split.y for split in splits]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--options", type=Path, default=Path(__file__).with_suffix(".toml"), help="each one's target")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--output", type=Path, help="a CSV file for the scores of every seed")
    arguments = parser.parse_args()
    all_options, rows = tomllib.loads(arguments.options.read_text("utf-8")), []
    for path in sorted(arguments.folder.iterdir(), key=lambda path: path.name.lower()):
        options = {"split": "random"} | all_options.get(path.name, {})  # as the peers are usually scored
        try:
            if data.read(path, **options).kind != "table":
                raise zoo.InputError("It holds images.")
            for seed in range(arguments.seeds):
                rows.append(compare(path, options, seed))
                print(*rows[-1].values(), file=sys.stderr)
        except zoo.InputError as error:
            print(f"Left out {path.name}. {error}", file=sys.stderr)
    if not rows:
        parser.error(f"{arguments.folder} has no table to train on")

    results = pl.DataFrame(rows)
    if arguments.output:
        results.drop("mlp_seconds").write_csv(arguments.output)
    means = results.group_by("table", "rows", "figure", maintain_order=True).mean().drop("seed")
    overall = ["Mean", "", "", *(round(score, 1) for score in means.select(SCORES).mean().row(0)), ""]
    print(
        machine(),
        markdown(means.columns, [*means.with_columns(pl.col(pl.Float64).round(1)).rows(), overall]),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()

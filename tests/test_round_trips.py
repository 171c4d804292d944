"""Whatever a recipe can train must load, evaluate, predict, fine-tune and export."""

import re
import typing
from pathlib import Path

import keras
import numpy as np
import pytest
from helpers import ROOT

import zoo
from zoo.inference import formats
from zoo.recipes import catalog, recipe

TABLE = np.random.default_rng(0).normal(50, 10, (160, 3)).astype(np.float32)
SMALL_SIZES = {"filters": [3, 4], "hidden": [6]}
INITIALIZERS = [*recipe.INITIALIZERS, *(f"{name}:0.1" for name in recipe.SCALED_INITIALIZERS)]
ACTIVATIONS, OPTIMIZERS = typing.get_args(recipe.Activation), typing.get_args(recipe.Optimizer)

# Each case sets several independent settings, so that every value occurs without a run of its own.
SETTING_CASES = [
    {
        "activation": activation,
        "optimizer": OPTIMIZERS[index % len(OPTIMIZERS)],
        "weights": INITIALIZERS[index % len(INITIALIZERS)],
        "biases": INITIALIZERS[(index + 1) % len(INITIALIZERS)],
        "preprocessing": ("none", "standard", "bins")[index % 3],
        "precision": ("auto", "float32", "bfloat16", "bfloat16")[index % 4],
        "schedule": ("constant", "one-cycle")[index % 2],
        "loss_reduction": ("mean", "sum")[index // 2 % 2],
        "validate": ("report", "epoch", "end")[index // 2 % 3],
        "task": ("regression", "classification")[index % 5 % 2],
        "split": ("auto", "random", "ordered")[index // 3 % 3],
        "members": (4, 1)[index % 7 % 2],
    }
    for index, activation in enumerate(ACTIVATIONS)
] + [
    {"task": "classification", "class_weights": "balanced", "calibrate": False, "eager": True, "score_train": True},
    {"task": "classification", "class_weights": {"1": 3}, "frozen": ["hidden_1"], "log_gradient_norm": True},
    {"task": "classification", "class_weights": "none", "optimizer": "sgd", "momentum": 0.9, "examples": 50},
    {"task": "regression", "loss": "huber", "clipnorm": 1.0, "restore_best_weights": True, "early_stopping": 0},
    {"task": "regression", "loss": "mape", "restore_best_weights": False},
    {"task": "classification", "loss": "categorical_focal_crossentropy"},
    # Cases without a task train on images.
    {"pixel_range": 255, "image_size": 14, "loss": "categorical_hinge"},
    {"pixel_range": 1, "image_size": [32, 20]},
]


def compute_softmax(logits):
    powers = np.exp(logits - logits.max(axis=1, keepdims=True))
    return powers / powers.sum(axis=1, keepdims=True)


def assert_round_trip(run, data, x):
    """Compare every copy of the model with the one that training returned."""
    model_inputs = x if x.ndim == 2 else x / np.float32(255)
    outputs = np.asarray(run.model(model_inputs))
    is_classifier = "accuracy" in run.metrics["test"]
    expected = compute_softmax(outputs) if is_classifier else outputs
    tolerance = {"rtol": 1e-4, "atol": 1e-4}

    for model in (zoo.load(run.path), keras.saving.load_model(run.path / "model.keras")):
        np.testing.assert_array_equal(model(model_inputs), outputs)
    assert zoo.evaluate(run.path, data)["loss"] == pytest.approx(run.metrics["test"]["loss"], rel=1e-5)
    predictions = zoo.predict(run.path, x)
    actual = [list(row["probabilities"].values()) if is_classifier else [row["value"]] for row in predictions]
    np.testing.assert_allclose(actual, expected, **tolerance)
    for format_name, (_, open_runtime) in formats.FORMATS.items():
        zoo.export(run.path, format_name, f"{format_name}.keras")
        np.testing.assert_allclose(open_runtime(Path(f"{format_name}.keras"))(model_inputs), expected, **tolerance)

    unchanged = {"steps": 1, "learning_rate": 1e-30, "weight_decay": 0, "freeze": True, "precision": "float32"}
    continued = zoo.train(start_from=run.path, data=data, calibrate=False, verbose=False, **unchanged)
    np.testing.assert_allclose(continued.model(model_inputs), outputs * run.metrics.get("temperature", 1), **tolerance)


def make_table(task):
    sums = TABLE.sum(axis=1)
    return TABLE, sums if task == "regression" else (sums > 150).astype(int)


@pytest.mark.parametrize(
    ("network", "recipe_name"),
    [
        pytest.param(network, name, marks=[] if name == "tutorial" else [pytest.mark.slow])
        for network in catalog.NETWORKS
        for name in recipe.names(network)
    ],
)
def test_every_built_in_recipe_survives_a_round_trip(network, recipe_name, digits_file, mnist):
    settings = recipe.load(network, recipe_name)
    options = {name: sizes for name, sizes in SMALL_SIZES.items() if getattr(settings, name)}
    if settings.made_up_digits:
        options["made_up_digits"] = 20
    if settings.examples:
        options["examples"] = 100
    if network == "quadratic" or recipe_name == "table":
        data, x = make_table("regression"), TABLE[:5]
    else:
        data, x = digits_file, mnist.test.x[:5]
    run = zoo.train(network, recipe=recipe_name, data=data, steps=3, verbose=False, **options)
    assert_round_trip(run, data, x)


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param(case, marks=[] if case.get("activation") == "gelu" else [pytest.mark.slow])
        for case in SETTING_CASES
    ],
    ids=lambda case: "-".join(map(str, case.values())),
)
def test_every_setting_value_survives_a_round_trip(settings, digits_file, mnist):
    data, x = (make_table(settings["task"]), TABLE[:5]) if "task" in settings else (digits_file, mnist.test.x[:5])
    run = zoo.train("mlp", data=data, hidden=[6], steps=3, learning_rate=1e-4, verbose=False, **settings)
    assert_round_trip(run, data, x)


def test_the_cases_cover_every_enumerated_value_and_every_documented_initializer():
    for name, annotation in typing.get_type_hints(recipe.Recipe).items():
        alternatives = [annotation, *typing.get_args(annotation)]
        literals = [option for option in alternatives if typing.get_origin(option) is typing.Literal]
        for value in (value for literal in literals for value in typing.get_args(literal)):
            assert any(case.get(name) == value for case in SETTING_CASES), (name, value)
    row = re.search(r"^\| `weights`, `biases` \|(.*)", (ROOT / "docs/recipes.md").read_text("utf-8"), re.MULTILINE)
    documented = set(re.findall(r"`(\w+)", row[1]))
    for name in ("weights", "biases"):
        assert {case[name].partition(":")[0] for case in SETTING_CASES if name in case} == documented

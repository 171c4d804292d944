"""A recipe: every setting of a run, as one validated value, kept in TOML."""

import re
from numbers import Integral
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import tomli_w
from msgspec import Meta

from zoo.errors import InputError, unknown
from zoo.recipes import catalog, settings

FOLDER = Path(__file__).parent
# The settings that go to a network's constructor. A network takes those that its default recipe names.
ARCHITECTURE = ("filters", "hidden", "dropout", "activation", "members")
TEXT_SETTINGS = (
    "name",
    "description",
    "published",
    "data",
    "target",
    "start_from",
    "encoding",
    "loss",
    "group",
)  # even if 12
_ONLY_IN_A_RUNS_FILE = {"network", "name", "published", "seed", "score_train", "devices"}
# The settings that the arguments of a user's own call of `compile` can replace.
OPTIMIZER_SETTINGS = (
    "optimizer", "learning_rate", "schedule", "momentum", "betas", "epsilon", "weight_decay", "clipnorm",
)  # fmt: skip
LOSS_SETTINGS = ("loss", "loss_reduction", "label_smoothing")
_DEFAULT_RECIPES = ("default", "pictures", "table")

Count = Annotated[int, Meta(ge=1, le=10**9)]
CountOrZero = Annotated[int, Meta(ge=0, le=10**9)]
Fraction = Annotated[float, Meta(ge=0, lt=1)]
Share = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e38)]  # the upper bound keeps out what float32 cannot hold
Sizes = Annotated[tuple[Count, ...], Meta(min_length=1, max_length=64)]
INITIALIZERS = ("glorot_uniform", "glorot_normal", "he_uniform", "he_normal", "zeros")
SCALED_INITIALIZERS = ("normal", "truncated_normal", "constant")

Activation = Literal[
    "relu", "leaky_relu", "elu", "selu", "gelu", "silu", "swish", "mish", "tanh", "sigmoid", "softplus", "softsign",
    "relu6", "celu", "hard_sigmoid", "hard_silu", "hard_tanh", "squareplus", "linear",
]  # fmt: skip
Optimizer = Literal[
    "adam", "sgd", "rmsprop", "adamw", "adamax", "nadam", "lamb", "lion", "muon", "schedulefreeadamw",
    "adadelta", "adafactor", "adagrad", "ftrl",
]  # fmt: skip
WITHOUT_MOMENTUM = ("adadelta", "adafactor", "adagrad", "ftrl")


class Distortion(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The limits of a random affine map, drawn anew for each training image in each epoch."""

    scale: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    shear: Annotated[float, Meta(ge=0, le=0.5)] = 0.0
    shift: Annotated[float, Meta(ge=0, le=1000)] = 0.0  # pixels
    flip: bool = False  # left to right
    jitter: Annotated[float, Meta(ge=0, le=1)] = 0.0  # the share of batches that are moved by a pixel, as a whole

    def __bool__(self) -> bool:
        return any(msgspec.structs.astuple(self))


class Recipe(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """`docs/recipes.md` explains each setting."""

    network: str
    base_network: str | None = None  # the zoo network that a user's network subclasses, and whose recipes it takes
    name: str
    description: str = ""
    published: str = ""
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0

    data: str = "mnist"
    target: str | None = None
    task: Literal["classification", "regression"] | None = None
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    numeric: tuple[str, ...] = ()
    encoding: str | None = None
    validation_fraction: Share = 0.15
    test_fraction: Share = 0.2
    split: Literal["auto", "random", "ordered"] = "auto"
    group: str | None = None
    examples: Count | None = None
    made_up_digits: Annotated[int, Meta(ge=0, le=10**6)] = 0

    # Checked in `__post_init__`: msgspec 0.23 crashes on a union of a constrained int and a tuple.
    image_size: int | tuple[int, ...] | None = None
    pixel_range: Literal[1, 255] | None = None
    preprocessing: Literal["none", "standard", "bins"] = "none"
    filters: Sizes | None = None
    hidden: Sizes | None = None
    dropout: Fraction | None = None
    activation: Activation | None = None
    members: Annotated[int, Meta(ge=1, le=64)] | None = None
    weights: str = "glorot_uniform"
    biases: str = "zeros"
    whitening: bool = False

    start_from: str | None = None
    freeze: bool = False
    frozen: tuple[str, ...] = ()  # layers that keep their first weights

    epochs: Count | None = None
    steps: Count | None = None
    min_steps: CountOrZero = 0
    batch_size: Count = 100
    optimizer: Optimizer = "adam"
    momentum: Fraction | None = None
    learning_rate: Positive = 0.001
    schedule: Literal["constant", "one-cycle"] = "one-cycle"
    warmup: Fraction = 0.2
    betas: tuple[Fraction, Fraction] = (0.9, 0.999)
    epsilon: Positive = 1e-8
    weight_decay: Annotated[float, Meta(ge=0, le=100)] = 0.0
    clipnorm: Positive | None = None
    loss: str | None = None
    loss_reduction: Literal["mean", "sum"] = "mean"
    label_smoothing: Fraction = 0.0
    class_weights: Literal["none", "balanced"] | dict[str, Positive] = "none"
    early_stopping: CountOrZero = 0
    restore_best_weights: bool | None = None  # by default, with early stopping
    calibrate: bool = False
    from_compile: tuple[str, ...] = ()  # the settings that the network's own call of `compile` replaces

    report_every: CountOrZero = 0  # 0 reports each epoch
    validate: Literal["report", "epoch", "end"] = "report"
    score_train: bool = False
    log_gradient_norm: bool = False

    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    devices: Annotated[int, Meta(ge=1, le=64)] = 1
    eager: bool = False
    distortion: Distortion = Distortion()
    arguments: dict[str, Any] = {}  # of a user's own network

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise ValueError("give either epochs or steps, not both")
        if self.validation_fraction + self.test_fraction >= 1:
            raise ValueError("validation_fraction and test_fraction leave nothing to train on")
        if (self.early_stopping or self.restore_best_weights) and self.validate == "end":
            raise ValueError('early_stopping and restore_best_weights need validate = "report" or "epoch"')
        if self.momentum is not None and self.optimizer in WITHOUT_MOMENTUM:
            raise ValueError(f"{self.optimizer} has no momentum")
        dimensions = self.image_dimensions
        if dimensions is not None and not (len(dimensions) == 2 and 1 <= min(dimensions) <= max(dimensions) <= 1024):
            raise ValueError(f"image_size must be SIDE or [HEIGHT, WIDTH], from 1 to 1024, not {self.image_size}")
        if self.freeze and not self.start_from:
            raise ValueError("--freeze keeps trained weights as they are, so it needs --from")
        if self.arguments and not catalog.is_own(self.network):
            raise ValueError(f"the {self.network} network takes no [arguments]")
        initializer_config(self.weights)
        initializer_config(self.biases)

    @property
    def recipe_family(self) -> str:
        """The network whose built-in recipes apply."""
        return self.base_network or self.network

    @property
    def image_dimensions(self) -> tuple[int, ...] | None:
        """`image_size` as (height, width)."""
        return (self.image_size, self.image_size) if isinstance(self.image_size, int) else self.image_size

    def changed(self, source: str = "", /, **changes: Any) -> Recipe:
        """Return this recipe with some settings replaced, and checked. `source` names the file they came from."""
        values = msgspec.to_builtins(self)
        changes = self._nested(changes, values)
        for name in ARCHITECTURE:
            if name in changes and getattr(self, name) is None and not _takes(self.recipe_family, name):
                raise InputError(f"The {self.network} network has no {name!r} setting. Leave it out.")
        if isinstance(changes.get("optimizer"), str):
            changes["optimizer"] = changes["optimizer"].lower()
        if "epochs" in changes or "steps" in changes:  # a length that is asked for is meant exactly
            values |= {"epochs": None, "steps": None, "min_steps": 0}
        if changes.get("validate") == "end":  # there are then no best weights for a table's recipe to keep
            values["early_stopping"] = 0
        for name in ("hidden", "filters"):
            if isinstance(changes.get(name), Integral):
                changes[name] = [changes[name]]
        values |= changes
        if isinstance(values["from_compile"], list | tuple):  # an explicit setting overrides `compile`
            values["from_compile"] = [name for name in values["from_compile"] if name not in changes]
        return settings.convert(values, Recipe, source)

    def _nested(self, changes: dict[str, Any], values: dict[str, Any]) -> dict[str, Any]:
        """Put `distortion.shift` in its table, and the arguments of a user's network, such as `width`, in theirs."""
        nested: dict[str, Any] = {}
        for name, value in changes.items():
            is_argument = name in ARCHITECTURE and getattr(self, name) is None
            is_setting = name.partition(".")[0] in self.__struct_fields__ and not is_argument
            path = f"arguments.{name}" if catalog.is_own(self.network) and not is_setting else name
            table, _, key = path.partition(".")
            if key and isinstance(values.get(table), dict):
                nested[table] = nested.get(table, values[table]) | {key: settings.storable(name, value)}
            else:
                nested[name] = value
        return nested

    def architecture(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ARCHITECTURE if getattr(self, name) is not None}

    def to_toml(self) -> str:
        values = msgspec.to_builtins(self)
        omitted = self.from_compile or ("from_compile",)
        return tomli_w.dumps(
            {name: value for name, value in values.items() if value not in (None, {}) and name not in omitted}
        )


def names(network: str) -> list[str]:
    """Return the network's built-in recipes, the default first."""
    found = {path.stem for path in _folder(network).glob("*.toml")} - {"default", "search"}
    return ["default", *sorted(found)]


def load(
    network: str, source: str | Path = "default", base: str | Recipe = "default", base_network: str | None = None
) -> Recipe:
    """Return a built-in recipe or a TOML file. What it omits comes from `default`, or for a file from `base`."""
    catalog.entry(network)
    family = base_network or network
    path = _folder(family) / "default.toml"
    identity = {"network": network, "base_network": base_network, "name": "default"}
    default = settings.convert(identity | settings.read(path), Recipe, str(path))
    is_built_in = source in names(family)
    if is_built_in:
        path = path.with_name(f"{source}.toml")
    elif Path(source).suffix or Path(source).exists():
        path = Path(source).expanduser()
        default = base if isinstance(base, Recipe) else load(network, base, base_network=base_network)
    else:
        error = unknown(f"{network} recipe", source, names(family))
        hint = " A subclass of a zoo network takes that network's recipes if it passes on `**kwargs`."
        raise InputError(f"{error}{hint}") if catalog.is_own(family) else error

    values = {"name": path.stem, "description": ""} | settings.read(path)
    if values.keys() >= _ONLY_IN_A_RUNS_FILE:  # it is complete, so a setting that it lacks did not exist yet
        if default.base_network and "base_network" not in values:
            default = load(network)
        unset: dict[str, Any] = {"preprocessing": "none", "whitening": False, "frozen": (), "calibrate": False}
        unset |= {"members": default.members and 1, "from_compile": ()}
        default = msgspec.structs.replace(default, **unset)
    file_network = catalog.short_name(str(values.pop("network", network)))
    if file_network not in (catalog.short_name(network), base_network):
        raise InputError(f"{path} is a recipe for {settings.read(path)['network']!r}, not for {network!r}.")
    if isinstance(values.get("data"), str):
        values["data"] = settings.locate_data(values["data"], path.parent)
    recipe = default.changed(str(path), **values)
    return prefer_compile(recipe) if is_built_in and source in _DEFAULT_RECIPES else recipe


def prefer_compile(recipe: Recipe) -> Recipe:
    """Let a user's call of `compile` replace the recipe's optimizer and loss."""
    names = (*OPTIMIZER_SETTINGS, *LOSS_SETTINGS) if catalog.is_own(recipe.network) else ()
    return msgspec.structs.replace(recipe, from_compile=names)


def _folder(network: str) -> Path:
    return FOLDER / ("own" if catalog.is_own(network) else network)


def _takes(network: str, name: str) -> bool:
    return name in settings.read(_folder(network) / "default.toml")


def initializer_config(text: str) -> str | dict[str, Any]:
    """Turn "he_normal" or "normal:0.1" into what Keras takes as an initializer."""
    if text in INITIALIZERS:
        return text
    kind, _, number = text.partition(":")
    if kind not in SCALED_INITIALIZERS or not re.fullmatch(r"-?\d*\.?\d+(e-?\d)?", number):
        raise unknown("initializer", text, [*INITIALIZERS, *(f"{name}:0.1" for name in SCALED_INITIALIZERS)])
    if kind == "constant":
        return {"class_name": "Constant", "config": {"value": float(number)}}
    class_name = "RandomNormal" if kind == "normal" else "TruncatedNormal"
    return {"class_name": class_name, "config": {"stddev": float(number)}}

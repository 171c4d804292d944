"""Parse the keywords of `zoo.train` and `zoo.tune` once, into a typed object."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from pathlib import Path
from typing import Any

from zoo import runs
from zoo.errors import InputError
from zoo.models.user_code import UserNetwork, identify_network, match_stored_network
from zoo.recipes import catalog, settings
from zoo.system import cluster

_MAX_SEED_COUNT = 1000


@dataclass(frozen=True, kw_only=True)
class TrainingOptions:
    """What the user requested, before any recipe or data is read."""

    network: str = ""  # its name in a recipe; empty when resuming without one
    user_network: UserNetwork | None = None
    recipe: str | Path | None = None  # a built-in recipe's name, or a file
    overrides: Mapping[str, object] = field(default_factory=dict)  # settings and arguments; `Recipe` checks them
    arrays: object = None  # the data, if it was passed in Python
    start_from: Path | None = None  # a finished run, or a model file
    run_directory: Path | None = None
    resume_directory: Path | None = None
    seed_count: int | None = None
    callbacks: Sequence[Any] = ()  # the user's, for Keras


def parse_options(network: Any, keywords: Mapping[str, Any]) -> TrainingOptions:
    """Check that the keywords either describe a new run or resume one. A keyword that is None is ignored."""
    overrides = {name: value for name, value in keywords.items() if value is not None}
    callbacks = overrides.pop("callbacks", ())
    arrays = None if isinstance(overrides.get("data"), str | os.PathLike) else overrides.pop("data", None)
    label, user_network = ("", None) if network is None else identify_network(network)
    if "resume" in overrides:
        directory = Path(overrides.pop("resume")).expanduser()
        _reject_with_resume(overrides, None if user_network else label)
        return TrainingOptions(
            network=label, user_network=user_network, arrays=arrays, resume_directory=directory, callbacks=callbacks
        )

    if user_network and user_network.is_model_file:
        overrides.setdefault("start_from", user_network.path)
    start_from = runs.find_model(overrides.pop("start_from")) if "start_from" in overrides else None
    if start_from and not label:
        label, user_network = _identify_starting_network(start_from)
    if not label:
        raise InputError(f"Name a network ({', '.join(catalog.NETWORKS)} or your own FILE.py), or give --resume DIR.")
    recipe, run_directory, seed_count = (overrides.pop(name, None) for name in ("recipe", "run_dir", "seeds"))
    _check_seed_count(seed_count, overrides)
    return TrainingOptions(
        network=label,
        user_network=user_network,
        recipe=recipe,
        overrides=_normalize_overrides(overrides, has_arrays=arrays is not None),
        arrays=arrays,
        start_from=start_from,
        run_directory=None if run_directory is None else Path(run_directory),
        seed_count=seed_count and int(seed_count),
        callbacks=callbacks,
    )


def _identify_starting_network(start_from: Path) -> tuple[str, UserNetwork | None]:
    if start_from.is_file():
        return identify_network(start_from)
    label = runs.read_manifest(start_from).recipe.network
    return label, match_stored_network(label, None, "name it before --from.", start_from)


def _reject_with_resume(overrides: Mapping[str, object], zoo_network: str | None) -> None:
    names = [f"--{'from' if name == 'start_from' else name.replace('_', '-')}" for name in overrides]
    if extra := [zoo_network, *names] if zoo_network else names:  # only a user's network is passed again
        raise InputError(
            f"--resume continues with the stored settings, so it takes no others. Leave out {', '.join(extra)}."
        )


def _check_seed_count(seed_count: object, overrides: Mapping[str, object]) -> None:
    if seed_count is None:
        return
    if not isinstance(seed_count, Integral) or not 1 <= int(seed_count) <= _MAX_SEED_COUNT:
        raise InputError(f"seeds must be a count from 1 to {_MAX_SEED_COUNT}. Received: {seed_count!r}.")
    if "seed" in overrides:
        raise InputError("--seeds cannot be combined with --seed. Leave one out.")
    if cluster.from_environment():
        raise InputError("--seeds cannot be combined with TF_CONFIG. Leave one out.")


def _normalize_overrides(overrides: dict[str, Any], has_arrays: bool) -> dict[str, object]:
    if has_arrays:
        overrides["data"] = settings.ARRAYS
    elif "data" in overrides:
        overrides["data"] = settings.locate_data(str(overrides["data"]), Path())
    if isinstance(overrides.get("target"), Integral):
        overrides["target"] = str(overrides["target"])
    for name in overrides.keys() & {"ignore", "categorical", "numeric"}:
        columns = overrides[name]
        overrides[name] = [str(columns)] if isinstance(columns, str | Integral) else list(map(str, columns))
    return overrides

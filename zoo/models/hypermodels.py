"""A user's KerasTuner HyperModel, or function of `hp`, as the definition of a network.

KerasTuner is imported only once such a definition is found.
"""

import inspect
import re
import weakref
from typing import Any

import keras

from zoo.errors import unknown
from zoo.models import assembly
from zoo.system import startup

# For each network that a hypermodel built: that hypermodel, its `hp`, and the size of the space after `build`.
_origins: weakref.WeakKeyDictionary[keras.Model, tuple[Any, Any, int]] = weakref.WeakKeyDictionary()


def is_hypermodel(definition: Any) -> bool:
    """Tell whether this is a HyperModel, a subclass of it, or a function whose first parameter is `hp`."""
    if inspect.isfunction(getattr(definition, "func", definition)):
        return list(inspect.signature(definition).parameters)[:1] in (["hp"], ["hyperparameters"])
    classes = (definition if inspect.isclass(definition) else type(definition)).__mro__
    return any(cls.__name__ == "HyperModel" and cls.__module__.startswith("keras_tuner.") for cls in classes)


def wrap_function(build: Any) -> Any:
    """Return a function of `hp` as a HyperModel, as KerasTuner's tuners do."""
    startup.load("keras_tuner")
    from keras_tuner.src.engine.hypermodel import get_hypermodel

    return get_hypermodel(build)


def build_network(hypermodel: Any, values: dict[str, Any]) -> Any:
    """Call `build` with these values, and with the defaults of all other hyperparameters."""
    import keras_tuner

    hp = keras_tuner.HyperParameters()
    hp.values = dict(values)
    hypermodel.declare_hyperparameters(hp)
    network = hypermodel.build(hp)
    if not isinstance(network, keras.Model):
        return network
    if not has_custom_fit(hypermodel):
        names = [hyperparameter.name for hyperparameter in hp.space]
        for name in values:  # units_3 is valid, although these values may build only two layers
            if re.sub(r"\d+", "", name) not in {re.sub(r"\d+", "", declared) for declared in names}:
                raise unknown("setting or hyperparameter", name, names)
    if assembly.is_assembled(network):  # by a subclass of zoo.HyperModel
        network = assembly.get_network(network)
    _origins[network] = (hypermodel, hp, len(hp.space))
    return network


def get_hypermodel(network: keras.Model) -> Any:
    """Return the hypermodel that built the network, or None."""
    return _origins[network][0] if network in _origins else None


def get_hyperparameters(network: keras.Model) -> Any:
    return _origins[network][1]


def has_custom_fit(hypermodel: Any) -> bool:
    return hypermodel is not None and type(hypermodel).fit.__module__.partition(".")[0] not in ("keras_tuner", "zoo")


def serialize_fit_space(network: keras.Model) -> list[dict[str, Any]]:
    """Return the configs of the hyperparameters that `fit` declared and `build` did not."""
    _, hp, build_count = _origins[network]
    return hp.get_config()["space"][build_count:]

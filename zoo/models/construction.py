"""Create a new instance of a user's network from their file, class, function or model."""

import functools
import importlib
import inspect
import re
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

import keras

from zoo import networks
from zoo.data import Schema
from zoo.errors import InputError, unknown
from zoo.models import copying, hypermodels, model_file
from zoo.models.user_code import UserNetwork
from zoo.networks.config import list_layers
from zoo.recipes import catalog
from zoo.recipes.recipe import Recipe, initializer_config
from zoo.system.random_state import replace_keras_global

# The parameters that receive the number of outputs.
OUTPUT_COUNT_NAMES = ("outputs", "num_outputs", "n_outputs", "num_classes", "n_classes", "nb_classes", "class_count")


def create_user_network(
    user_network: UserNetwork,
    arguments: dict[str, Any],
    output_count: int,
    input_shape: tuple[int, ...],
    base_arguments: dict[str, Any] | None = None,
) -> keras.Model:
    """Return a new network.

    Args:
        user_network: Where the network is defined.
        arguments: The user's arguments for its class or function.
        output_count: The number of outputs that the data needs, passed if there is a parameter for it.
        input_shape: The shape of an example, passed if there is a parameter for it.
        base_arguments: For a subclass of a zoo network, the arguments that the recipe gives that network.
    """
    # Keras numbers unnamed layers across the process, which would give each run's layers other names.
    with replace_keras_global("object_name_uids", None):
        if user_network.path and user_network.is_model_file:
            _bind_arguments(user_network, {}, arguments, {})
            return model_file.replace_head(model_file.load_model_file(user_network.path), output_count)
        definition = load_definition(user_network, has_arguments=bool(arguments))
        is_instance, offered = isinstance(definition, keras.Model), _get_offered_arguments(output_count, input_shape)
        with user_network.report_errors():
            hypermodel = _create_hypermodel(definition, user_network, offered)
            if not hypermodel:
                parameters = {} if is_instance else dict(inspect.signature(definition).parameters)
                arguments = (base_arguments or {}) | _bind_arguments(user_network, parameters, arguments, offered)
            if hypermodel:
                network = hypermodels.build_network(hypermodel, arguments)
            elif not is_instance:
                network = _call_definition(definition, arguments, optional_names=set(base_arguments or ()))
            else:  # a file has just created its instance, whereas the caller's must stay as it is
                network = definition if user_network.path else copying.copy_model(definition)
    if not isinstance(network, keras.Model):
        raise InputError(
            f"{user_network.label} returned {type(network).__name__}, not a Keras model. Is a `return` missing?"
        )
    if not is_instance:
        _reject_trained_models([network], user_network)
    return network


def load_hypermodel(user_network: UserNetwork, output_count: int, input_shape: tuple[int, ...]) -> Any:
    """Return the definition as a `keras_tuner.HyperModel`, or None if it declares no hyperparameters."""
    definition = None if user_network.is_model_file else load_definition(user_network)
    with user_network.report_errors():
        return _create_hypermodel(definition, user_network, _get_offered_arguments(output_count, input_shape))


def find_base_network(user_network: UserNetwork, has_arguments: bool) -> str | None:
    """Return the name of the zoo network that the user's class extends, if it passes `**kwargs` on to it."""
    definition = None if user_network.is_model_file else load_definition(user_network, has_arguments)
    if not (inspect.isclass(definition) and issubclass(definition, keras.Model)):
        return None
    parameters = inspect.signature(definition).parameters.values()
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters):
        return None
    return next((name for name in catalog.NETWORKS if issubclass(definition, get_network_class(name))), None)


def get_zoo_arguments(recipe: Recipe, schema: Schema, preprocessing: list[keras.Layer]) -> dict[str, Any]:
    """Return the arguments that a recipe gives the constructor of a zoo network."""
    return recipe.architecture() | {
        "outputs": schema.outputs,
        "preprocessing": preprocessing,
        "kernel_initializer": initializer_config(recipe.weights),
        "bias_initializer": initializer_config(recipe.biases),
        "log_gradient_norm": recipe.log_gradient_norm,
        "dtype": "float32",
    }


def get_network_class(name: str) -> type[networks.Network]:
    class_name = catalog.entry(name).class_name
    return getattr(importlib.import_module(f"zoo.networks.{name}"), class_name)


def load_definition(user_network: UserNetwork, has_arguments: bool = False) -> Any:
    """Return the class, function or model. A file is executed each time, so no two networks share a layer."""
    if user_network.path is None:
        return user_network.definition
    with user_network.report_errors():
        module = _execute_file(user_network.path)
    _reject_trained_models(list(vars(module).values()), user_network)
    if user_network.name is None:
        return _select_definition(module, user_network.path, has_arguments)
    definition = getattr(module, user_network.name, None)
    if not (callable(definition) or hypermodels.is_hypermodel(definition)):
        names = [name for name, value in vars(module).items() if callable(value)]
        raise unknown(f"name in {user_network.path.name}", user_network.name, names)
    return definition


def _get_offered_arguments(output_count: int, input_shape: tuple[int, ...]) -> dict[str, Any]:
    return dict.fromkeys(OUTPUT_COUNT_NAMES, output_count) | {"input_shape": input_shape}


def _create_hypermodel(definition: Any, user_network: UserNetwork, offered: dict[str, Any]) -> Any:
    if not hypermodels.is_hypermodel(definition):
        return None
    if not callable(definition):
        return definition
    parameters = dict(inspect.signature(definition).parameters)
    if inspect.isclass(definition):
        return definition(**_bind_arguments(user_network, parameters, {}, offered))
    del parameters[next(iter(parameters))]  # `hp`
    arguments = _bind_arguments(user_network, parameters, {}, offered)
    return hypermodels.wrap_function(functools.partial(definition, **arguments))


def _bind_arguments(
    user_network: UserNetwork, parameters: dict[str, inspect.Parameter], arguments: dict[str, Any], offered: dict
) -> dict[str, Any]:
    """Return the user's `arguments`, checked, with those of `offered` for which there is a parameter."""
    variadic = (inspect.Parameter.VAR_KEYWORD, inspect.Parameter.VAR_POSITIONAL)
    defaults = {name: parameter.default for name, parameter in parameters.items() if parameter.kind not in variadic}
    bound = {name: value for name, value in offered.items() if name in defaults}
    for name, value in arguments.items():
        if name not in defaults:
            expected = f"its arguments are {', '.join(defaults)}" if defaults else "it has none"
            raise InputError(f"{name!r} is neither a setting nor an argument of {user_network.label}: {expected}.")
        is_single_size = isinstance(defaults[name], int) and isinstance(value, list | tuple) and len(value) == 1
        bound[name] = value[0] if is_single_size else value  # --hidden 64 is a list of one
    for name, default in defaults.items():
        if default is inspect.Parameter.empty and name not in bound:
            raise InputError(
                f"{user_network.label} needs its argument {name!r}. Give it a default, or --set {name}=VALUE."
            )
    return bound


def _call_definition(definition: Any, arguments: dict[str, Any], optional_names: set[str]) -> Any:
    """Call the class or function. An optional argument is dropped if a subclass passes its own value to its base."""
    try:
        return definition(**arguments)
    except TypeError as error:
        match = re.search(r"multiple values for (?:keyword )?argument '(\w+)'", str(error))
        if not match or match[1] not in optional_names:
            raise
    remaining = {name: value for name, value in arguments.items() if name != match[1]}
    return _call_definition(definition, remaining, optional_names - {match[1]})


def _execute_file(path: Path) -> ModuleType:
    """Run the file as a module, which skips its `if __name__ == "__main__"` block. No bytecode is cached."""
    module = sys.modules[f"users_{path.stem}"] = ModuleType(f"users_{path.stem}")
    module.__file__ = str(path)
    sys.path.insert(0, str(path.parent))  # for the files beside it
    command_line, sys.argv = sys.argv, [str(path)]  # a script's own argument parser takes its defaults
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except SystemExit as error:
        raise InputError(
            f"{path} exits with status {error.code!r} while it is imported. Put that code, such as an argument parser, "
            'under `if __name__ == "__main__":`.'
        ) from None
    finally:
        sys.argv = command_line
        sys.path.remove(str(path.parent))
    return module


def _reject_trained_models(values: list[Any], user_network: UserNetwork) -> None:
    has_fitted = any(isinstance(value, keras.Model) and getattr(value, "train_function", None) for value in values)
    if has_fitted or any(isinstance(value, keras.Optimizer) and int(value.iterations) for value in values):
        raise InputError(
            f"{user_network.label} trains a model while it defines the network, so its weights may have seen the "
            'test split. Put `fit` or the training loop under `if __name__ == "__main__":`.'
        )


def _select_definition(module: ModuleType, path: Path, has_arguments: bool) -> Any:
    public = {name: value for name, value in vars(module).items() if not name.startswith("_")}
    class_names = {name for name, value in vars(module).items() if _is_model_class(value)} | {"Model", "Sequential"}
    local = {name: value for name, value in public.items() if getattr(value, "__module__", None) == module.__name__}
    # A hypermodel is the complete definition, whatever helpers it calls. Its instance has its arguments.
    tunable = {name: value for name, value in local.items() if hypermodels.is_hypermodel(value)}
    for is_preferred in (lambda value: not callable(value), inspect.isclass, inspect.isfunction):
        if candidates := {name: value for name, value in tunable.items() if is_preferred(value)}:
            return _get_only_candidate(candidates, path)
    classes = {name: value for name, value in local.items() if _is_model_class(value)}
    # Only a call would show what a function returns, so take those that refer to a model class and do not train.
    functions = {
        name: value
        for name, value in local.items()
        if inspect.isfunction(value) and class_names & set(value.__code__.co_names)
        if "fit" not in value.__code__.co_names
    }
    instances = {name: value for name, value in public.items() if isinstance(value, keras.Model)}
    sublayer_ids = {id(layer) for instance in instances.values() for layer in list_layers(instance)}
    instances = {name: instance for name, instance in instances.items() if id(instance) not in sublayer_ids}

    # The file's one instance is the complete network, unless a class or function can fit the data and nothing is lost.
    used_names = {name for definition in (classes | functions).values() for name in _list_used_names(definition)}
    candidates = {name: value for name, value in (classes | functions).items() if name not in used_names}  # no blocks
    if len(instances) == 1 and not has_arguments:
        (instance,) = instances.values()
        if instance.compiled or len(candidates) != 1 or not _can_call(*candidates.values()):
            return instance
    return _get_only_candidate(candidates or instances, path)


def _get_only_candidate(candidates: dict[str, Any], path: Path) -> Any:
    if not candidates:
        raise InputError(
            f"{path} has no keras.Model subclass, no function that returns a model, and no model outside "
            '`if __name__ == "__main__":`. Define one at the top level, or name it as FILE:NAME.'
        )
    if len(candidates) > 1:
        example = f"{path.name}:{list(candidates)[-1]}"
        raise InputError(f"{path} has several networks: {', '.join(candidates)}. Name one, as in {example}")
    return next(iter(candidates.values()))


def _list_used_names(definition: Any) -> set[str]:
    """Return the other names that a function's code, or a class's constructor, refers to."""
    function = definition.__init__ if inspect.isclass(definition) else definition
    return set(inspect.unwrap(function).__code__.co_names) - {definition.__name__}


def _is_model_class(value: Any) -> bool:
    return inspect.isclass(value) and issubclass(value, keras.Model)


def _can_call(definition: Any) -> bool:
    """Tell whether a class or function yields a network without arguments from the user."""
    if inspect.isclass(definition) and definition.__init__.__module__.startswith("keras."):  # made from `inputs`
        return False
    return all(
        parameter.default is not parameter.empty
        or parameter.kind in (parameter.VAR_KEYWORD, parameter.VAR_POSITIONAL)
        or name in (*OUTPUT_COUNT_NAMES, "input_shape")
        for name, parameter in inspect.signature(definition).parameters.items()
    )

"""The networks by name, and what each accepts."""

from dataclasses import dataclass

from zoo.errors import InputError, unknown


@dataclass(frozen=True)
class Entry:
    """A network, which lives in `zoo/networks/NAME.py` and has its recipes in `zoo/recipes/NAME/`."""

    class_name: str
    description: str
    accepts: tuple[str, ...] = ("images", "table")
    gains_from_bfloat16: bool = False


NETWORKS = {
    "softmax": Entry("Softmax", "One dense layer"),
    "mlp": Entry("MLP", "Dense layers with ReLU and dropout"),
    "cnn": Entry("CNN", "Two convolutions and a wide dense layer", ("images",), gains_from_bfloat16=True),
    "quadratic": Entry("Quadratic", "A small network for regression", ("table",)),
    "compact": Entry("Compact", "Convolutions designed for speed", ("images",), gains_from_bfloat16=True),
}


OWN = Entry("", "A user's own network")


def entry(network: str, own: bool = True) -> Entry:
    if own and is_own(network):
        return OWN
    if network not in NETWORKS:
        raise InputError(f"{unknown('network', network, NETWORKS)} Your own network goes in a .py file.")
    return NETWORKS[network]


def is_own(network: str) -> bool:
    """Tell whether the name stands for a user's network, as lenet.py, models.py:LeNet and LeNet() do."""
    return ".py" in network or network.endswith("()") or is_model_file(network)


def is_model_file(path: str) -> bool:
    return path.lower().endswith((".keras", ".h5", ".hdf5"))


def short_name(network: str) -> str:
    """Return the name of a network's folder in `logs`."""
    if is_model_file(network):
        return network.rpartition(".")[0].lower()
    return network.removesuffix("()").rpartition(":")[2].removesuffix(".py").lower()

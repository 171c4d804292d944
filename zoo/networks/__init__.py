"""The networks. Each is an ordinary Keras model; importing this package lets Keras load their saved files."""

from zoo import losses, metrics, optimizers  # noqa: F401  # registers what a saved network was compiled with
from zoo.networks.base import Network
from zoo.networks.cnn import CNN
from zoo.networks.compact import Compact
from zoo.networks.mlp import MLP
from zoo.networks.quadratic import Quadratic
from zoo.networks.softmax import Softmax

__all__ = ["CNN", "MLP", "Compact", "Network", "Quadratic", "Softmax"]

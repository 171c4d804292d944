"""The result of training."""

import functools
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.inference.stored_model import find_stored_model
from zoo.models.user_code import UserNetwork

if TYPE_CHECKING:
    import keras


@dataclass
class Run:
    """A finished run: its directory and the content of its metrics.json."""

    path: Path
    metrics: dict[str, Any]
    user_network: UserNetwork | None = field(default=None, repr=False)  # which loading the model may need

    @functools.cached_property
    def model(self) -> keras.Model:
        """The input layers, the network and the output layer. It returns logits, or values in the target's units."""
        return find_stored_model(self).load_model()

    @functools.cached_property
    def network(self) -> keras.Model:
        """The trained network itself."""
        return find_stored_model(self).load_network()

    def __fspath__(self) -> str:
        return str(self.path)

    def to_json(self) -> dict[str, Any]:
        return self.metrics | {"run_dir": str(self.path)}

"""First weights that are worked out from the data."""

from typing import Any

import keras
import numpy as np

_MOST_PATCHES = 20_000


@keras.saving.register_keras_serializable("zoo")
class Whitening(keras.initializers.Initializer):
    """Starts a first convolution as the main ways in which the images' patches differ, each scaled to count alike.

    Training would take many steps to find those edges and strokes. Each is there twice, once negated, so that a ReLU
    loses nothing. Any filters beyond twice the size of a patch start at random.

    Args:
        images: (N, height, width, channels), as the layer will get them. They are not saved: without them, as when a
            saved model is opened, all filters start at random.
        epsilon: Added to each direction's variance, so that the faintest ones, which are noise, are not blown up.
    """

    def __init__(self, images: np.ndarray | None = None, epsilon: float = 0.5) -> None:
        self.images, self.epsilon = images, epsilon

    def __call__(self, shape: tuple[int, ...], dtype: str | None = None) -> Any:
        height, width, channels, filters = shape
        kernel = np.array(keras.initializers.GlorotUniform()(shape)).reshape(-1, filters)
        if self.images is not None and min(self.images.shape[1:3]) >= max(height, width):
            windows = np.lib.stride_tricks.sliding_window_view(self.images, (height, width, channels), (1, 2, 3))
            places = np.random.default_rng(0).integers(windows.shape[:3], size=(_MOST_PATCHES, 3))
            patches = windows[tuple(places.T)].reshape(_MOST_PATCHES, -1)
            variances, directions = np.linalg.eigh(patches.T @ patches / _MOST_PATCHES)  # the largest last
            leading = (directions / np.sqrt(variances + self.epsilon))[:, ::-1][:, : filters // 2]
            kernel[:, : 2 * leading.shape[1]] = np.hstack([leading, -leading])
        return keras.ops.convert_to_tensor(kernel.reshape(shape), dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {"epsilon": self.epsilon}

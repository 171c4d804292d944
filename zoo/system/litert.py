"""Running a model with LiteRT, which starts in a hundredth of a second where TensorFlow takes three."""

import threading

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from zoo.system import startup


class LiteModel:
    """The content of a .tflite file with one input and one output, as a function from batch to batch."""

    def __init__(self, content: bytes, batch_size: int = 64, threads: int = 1) -> None:
        self._interpreter = Interpreter(model_content=content, num_threads=threads)
        with startup.native_logs_hidden():  # it announces its XNNPACK kernels
            self._interpreter.allocate_tensors()
        self._input = self._interpreter.get_input_details()[0]["index"]
        self._output = self._interpreter.get_output_details()[0]["index"]
        self._batch_size = batch_size
        self._lock = threading.Lock()  # an interpreter holds one batch at a time

    def __call__(self, x: np.ndarray) -> np.ndarray:
        """Return the outputs for one or more examples. Bytes are pixels, and go in as 0 to 1."""
        starts = range(0, len(x), self._batch_size)
        return np.concatenate([self._run(x[start : start + self._batch_size]) for start in starts])

    def _run(self, batch: np.ndarray) -> np.ndarray:
        batch = batch * np.float32(1 / 255) if batch.dtype == np.uint8 else batch
        with self._lock:
            self._interpreter.resize_tensor_input(self._input, batch.shape)
            self._interpreter.allocate_tensors()
            self._interpreter.set_tensor(self._input, batch)
            self._interpreter.invoke()
            return self._interpreter.get_tensor(self._output)

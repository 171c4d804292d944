"""The devices and processes that train one network together, and each replica's shard of a batch."""

import json
import math
import os
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import tensorflow as tf
from tensorflow.python.eager.context import context as get_tensorflow_context

from zoo.datasets.pipelines import BatchTransform, skip_autograph
from zoo.errors import DivergedError, InputError, RunError
from zoo.layers.device import on_gpu
from zoo.system import cluster as cluster_config
from zoo.system.addresses import listening_host
from zoo.system.progress import ProgressReporter

_SYNC_INTERVAL = 10  # steps, as agreeing on a checkpoint or an interrupt takes a round of messages
_clusters: list[Cluster] = []  # TensorFlow allows a process one


class WorkerGroup:
    """This process alone, with one device or several. Use it as a context manager."""

    is_chief = True

    def __init__(self, device_count: int = 1) -> None:
        self.strategy = create_local_strategy(device_count)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        pass

    def verify_config(self, config: dict[str, Any], claim_directory: Callable[[], Path]) -> Path:
        """Check that every worker has the same `config`, and return the run directory that the chief claims."""
        return claim_directory()

    def gather_values(self, value: Any) -> list[Any]:
        """Return each worker's `value`, the chief's first. Every worker must call it."""
        return [value]

    def reduce_max(self, step: int, *values: int) -> list[int]:
        """Return the maximum of each value over all workers, or zeros if they do not synchronize at this step."""
        return list(values)

    def wait_at_barrier(self) -> None:
        """Wait for the other workers. After that, the exit of one of them is no error."""


class Cluster(WorkerGroup):
    """The processes that TF_CONFIG names. They communicate through their strategy's collective operations."""

    def __init__(self, config: cluster_config.Cluster, reporter: ProgressReporter) -> None:
        self.is_chief = config.rank == 0
        self._config, self._reporter, self._timeout_seconds = config, reporter, cluster_config.arrival_seconds()
        self._closed = threading.Event()
        reporter.log_message(f"This is {config.members[config.rank]}, waiting for the other workers")
        os.environ.setdefault("no_grpc_proxy", ",".join(member.host for member in config.members))
        self._peers = [member for rank, member in enumerate(config.members) if rank != config.rank]
        self._wait_for_peers()
        self.strategy = MultiWorkerStrategy()
        # Outside a `tf.function`, the strategy would trace a new graph for each message, which takes ten steps' time.
        self._gather_bytes = tf.function(
            lambda message: self.strategy.gather(self.strategy.run(tf.identity, (message,)), axis=0),
            [tf.TensorSpec([None], tf.int64)],
            autograph=False,
        )
        threading.Thread(target=self._watch_peers, daemon=True).start()

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, tf.errors.OpError):  # as for a lost worker: give the health check time to name it
            time.sleep(self._timeout_seconds / 3 + 1)
        if isinstance(error, InputError | DivergedError):  # these occur on all workers alike
            self.wait_at_barrier()
        self._closed.set()

    def verify_config(self, config: dict[str, Any], claim_directory: Callable[[], Path]) -> Path:
        configs = self.gather_values(config)
        for member, member_config in zip(self._config.members, configs, strict=True):
            cluster_config.check_same_job(configs[0], member_config, str(member))
        response = {}
        if self.is_chief:
            try:
                response["directory"] = str(claim_directory())
            except InputError as error:
                response["error"] = str(error)
        response = self.gather_values(response)[0]
        if "error" in response:
            raise InputError(response["error"])
        return Path(response["directory"])

    def gather_values(self, value: Any) -> list[Any]:
        message = tf.constant(np.frombuffer(json.dumps(value).encode() + b"\n", np.uint8).astype(np.int64))
        lines = self._gather_bytes(message).numpy().astype(np.uint8).tobytes().splitlines()
        return [json.loads(line) for line in lines[:: len(lines) // len(self._config.members)]]  # one for each GPU

    def reduce_max(self, step: int, *values: int) -> list[int]:
        if step % _SYNC_INTERVAL:
            return [0] * len(values)
        return [max(column) for column in zip(*self.gather_values(values), strict=True)]

    def wait_at_barrier(self) -> None:
        with suppress(tf.errors.OpError):  # the first worker through may exit before the others receive its message
            self.gather_values(None)
        self._closed.set()

    def _wait_for_peers(self) -> None:
        """Wait until every worker's port is open. TensorFlow would block for an hour, ignoring Ctrl-C."""
        member, missing = self._config.members[self._config.rank], self._peers
        deadline = time.monotonic() + self._timeout_seconds
        try:
            family = socket.AF_INET6 if ":" in member.host else socket.AF_INET
            listener = socket.create_server((listening_host(member.host), member.port), family=family, backlog=1024)
        except OSError as error:
            raise InputError(f"TF_CONFIG makes this {member}, but it cannot listen there: {error}.") from None
        with listener:  # TensorFlow takes the port over, so a slower worker still finds it open
            while missing := [peer for peer in missing if not _is_listening(peer.host, peer.port)]:
                if time.monotonic() > deadline:
                    names = ", ".join(map(str, missing))
                    raise RunError(f"{names} did not arrive within {self._timeout_seconds:.0f} s.")
                time.sleep(0.1)

    def _watch_peers(self) -> None:
        """Poll each worker's health. TensorFlow's own checks name no address, and take minutes."""
        timeout_ms = int(1000 * self._timeout_seconds / 3) - 700
        while not self._closed.wait(0.2):
            for peer in self._peers:
                try:
                    task = f"/job:{peer.kind}/replica:0/task:{peer.number}"
                    get_tensorflow_context().check_collective_ops_peer_health(task, timeout_ms)
                except tf.errors.OpError:
                    if not self._closed.wait(0.5):  # it may only have finished first
                        advice = "Start all workers again with --resume to continue from the last checkpoint."
                        self._reporter.abort_process(RunError(f"Lost {peer}. {advice}"))


class MultiWorkerStrategy(tf.distribute.MultiWorkerMirroredStrategy):
    def reduce(self, reduce_op: Any, value: Any, axis: int | None) -> Any:
        """Also accept what Keras's `fit` passes: a whole batch `(x, y)`, and scalar metrics with an `axis`."""
        reduce_tensor = super().reduce

        def reduce_element(element: Any) -> Any:
            is_scalar = self.experimental_local_results(element)[0].shape.rank == 0
            return reduce_tensor(reduce_op, element, None if is_scalar else axis)

        return tf.nest.map_structure(reduce_element, value)


def connect_workers(device_count: int, reporter: ProgressReporter) -> WorkerGroup:
    """Return the cluster that TF_CONFIG describes, or else this process. Call it before any TensorFlow operation."""
    if (config := cluster_config.from_environment()) is None:
        return WorkerGroup(device_count)
    if not _clusters:
        _clusters.append(Cluster(config, reporter))
    return _clusters[0]


def create_local_strategy(device_count: int) -> tf.distribute.Strategy:
    """Return the strategy for that many of this machine's GPUs or, without any, logical CPUs."""
    if device_count == 1:
        return tf.distribute.get_strategy()
    device_type = "GPU" if on_gpu() else "CPU"
    cpu = tf.config.list_physical_devices("CPU")[0]
    if device_type == "CPU" and len(tf.config.get_logical_device_configuration(cpu) or ()) < device_count:
        try:
            tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * device_count)
        except RuntimeError:
            raise InputError(
                f"TensorFlow has already started here, so the CPU cannot be split into {device_count} devices. "
                "Make this the first call of a new Python process."
            ) from None
    devices = tf.config.list_logical_devices(device_type)
    if len(devices) < device_count:
        raise InputError(f"--devices {device_count} asks for more than this machine's {len(devices)} {device_type}s.")
    return tf.distribute.MirroredStrategy(devices[:device_count])


def shard_batches(
    batches: tf.data.Dataset,
    strategy: tf.distribute.Strategy,
    transform: BatchTransform,
    normalize: bool,
    mean_batch_size: float | None = None,
) -> Any:
    """Shard padded batches so that every replica's weights have the same sum. Their means then average exactly.

    Three examples on two replicas give each one and a half: the middle one goes to both, with a weight of ½.
    With `normalize`, each shard's weights are scaled to a mean of 1. Given `mean_batch_size`, that mean is taken over
    all batches, so that the examples of a short batch count no more in a metric than the others.
    """
    replica_count, batch_size = strategy.num_replicas_in_sync, batches.element_spec[0].shape[0]
    row_count = math.ceil(batch_size / replica_count) + 1

    def create_worker_dataset(context: tf.distribute.InputContext) -> tf.data.Dataset:
        local_count = replica_count // context.num_input_pipelines
        replica_ids = tf.range(local_count, dtype=tf.float32)[:, None] + local_count * context.input_pipeline_id

        def shard_batch(x: tf.Tensor, y: tf.Tensor, weights: tf.Tensor) -> tuple[tf.Tensor, ...]:
            shard_size = tf.reduce_sum(weights) / replica_count
            start, end = replica_ids * shard_size, (replica_ids + 1) * shard_size
            rows = tf.floor(start) + tf.range(row_count, dtype=tf.float32)  # (local_count, row_count)
            overlap = tf.nn.relu(tf.minimum(rows + 1, end) - tf.maximum(rows, start))
            indices = tf.cast(rows, tf.int32) % batch_size
            if normalize:
                overlap *= row_count / (mean_batch_size / replica_count if mean_batch_size else shard_size)
            return tf.gather(x, indices), tf.gather(y, indices), overlap

        # Unless its cardinality is infinite, the workers ask each other before every batch whether theirs has ended.
        return batches.map(skip_autograph(shard_batch)).unbatch().map(skip_autograph(transform)).repeat()

    return strategy.distribute_datasets_from_function(create_worker_dataset)


def _is_listening(host: str, port: int) -> bool:
    with suppress(OSError), socket.create_connection((host, port), timeout=1):
        return True
    return False

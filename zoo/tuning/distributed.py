"""One search on several machines, through KerasTuner's gRPC service, with the timeouts that it lacks."""

import functools
import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Self

import grpc
import keras_tuner
import msgspec
from keras_tuner.src import protos
from keras_tuner.src.distribute import oracle_chief, oracle_client

from zoo.errors import InputError, RunError
from zoo.system import addresses, cluster
from zoo.system.progress import ProgressReporter
from zoo.tuning.oracle import IDENTITY_KEY, SuccessiveHalvingOracle

_MAX_MESSAGE_BYTES = 256 << 20  # the untuned trial's result has a score for each validation example


class OracleServer:
    """Serves the oracle. KerasTuner's `start_server` would block forever, waiting for a worker that has died."""

    def __init__(self, oracle: SuccessiveHalvingOracle, address: str, reporter: ProgressReporter) -> None:
        self._oracle, self._reporter = oracle, reporter
        self._timeout_seconds, self._start_time = cluster.arrival_seconds(), time.monotonic()
        options = [("grpc.so_reuseport", 0), ("grpc.max_receive_message_length", _MAX_MESSAGE_BYTES)]
        self._server = grpc.server(ThreadPoolExecutor(8), options=options)
        protos.get_service_grpc().add_OracleServicer_to_server(oracle_chief.OracleServicer(oracle), self._server)
        name, _, port = address.rpartition(":")
        host = addresses.listening_host(name)
        if host != name:
            reporter.log_message(f"Here {name} means this machine alone, so the chief listens on every interface.")
        try:
            self._server.add_insecure_port(f"{host}:{port}")
        except RuntimeError:
            raise InputError(
                f"The chief cannot listen on {address}. Is it this machine's, and the port free?"
            ) from None

    def __enter__(self) -> Self:
        self._server.start()
        return self

    def __exit__(self, *exception: object) -> None:
        deadline = time.monotonic() + self._timeout_seconds / 10
        while self._oracle.is_over and self._oracle.tuner_ids and time.monotonic() < deadline:  # so that they hear it
            time.sleep(0.05)
        self._server.stop(grace=1).wait()

    def check_workers(self) -> None:
        expired_ids = self._oracle.expire_tuners(self._timeout_seconds / 3)
        for name in {tuner_id.rpartition("#")[0] for tuner_id in expired_ids}:
            self._reporter.log_message(f"Lost {name}. Its trials will be run again.")
        if time.monotonic() - max([self._start_time, *self._oracle.contact_times.values()]) > self._timeout_seconds:
            raise RunError(
                f"No worker has called for {self._timeout_seconds:.0f} s. Start them, and the chief with --resume."
            )


class OracleClient(oracle_client.OracleClient):
    """KerasTuner's client, which would wait an hour for a dead chief, and would connect through `http_proxy`."""

    def __init__(self, local_oracle: Any, address: str) -> None:
        super().__init__(local_oracle)
        self.address, self.timeout_seconds = address, cluster.arrival_seconds()
        options = [("grpc.enable_http_proxy", 0), ("grpc.max_reconnect_backoff_ms", 1000)]
        self.stub = protos.get_service_grpc().OracleStub(grpc.insecure_channel(address, options=options))
        for name, method in vars(self.stub).items():
            setattr(self.stub, name, functools.partial(self._call_chief, method))

    def verify_identity(self, identity: dict[str, Any], name: str) -> None:
        """Wait for the chief, and reject this worker if its search differs."""
        chief_identity = msgspec.json.decode(self.get_space().values[IDENTITY_KEY])
        cluster.check_same_job(chief_identity, msgspec.json.decode(msgspec.json.encode(identity)), name)
        self.timeout_seconds /= 3

    def _call_chief(self, method: Any, request: Any, **options: Any) -> Any:
        try:
            return method(request, **options | {"timeout": self.timeout_seconds})
        except grpc.RpcError:
            raise ChiefLostError(
                f"The chief ({self.address}) has not answered for {self.timeout_seconds:.0f} s."
            ) from None


class ChiefLostError(RunError, keras_tuner.errors.FatalError):
    """Fatal, so that KerasTuner's search loop does not take it for a failed trial."""

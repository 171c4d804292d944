"""How a search fits itself to a machine's GPUs and network."""

import socket
from pathlib import Path
from unittest.mock import Mock

import grpc
import pytest
from helpers import free_ports

from zoo.system import addresses, hardware
from zoo.system.progress import ProgressReporter
from zoo.tuning import distributed, workers
from zoo.tuning.oracle import SuccessiveHalvingOracle, get_identity


@pytest.mark.parametrize(
    ("gpus", "jobs", "expected"),
    [(["2", "5"], {}, ["2", "5"]), (["2", "5"], {"jobs": 3}, ["2", "5", "2"]), ([], {}, [None] * 4)],
)
def test_each_worker_has_a_gpu_of_its_own(gpus, jobs, expected, plan_search, monkeypatch):
    monkeypatch.setattr(hardware, "gpus", lambda: gpus)
    monkeypatch.setattr(hardware, "cores", lambda: 4)
    monkeypatch.setattr(hardware, "free_memory", lambda: 10**11)
    monkeypatch.setattr(workers, "Worker", Mock())
    workers.start_processes(*plan_search("quadratic", **jobs))
    assert [call.args[1].get("CUDA_VISIBLE_DEVICES") for call in workers.Worker.call_args_list] == expected


@pytest.mark.parametrize(
    ("host", "resolved", "expected"),
    [
        ("node1", "127.0.1.1", "0.0.0.0"),
        ("node1", "192.0.2.7", "node1"),
        ("localhost", "127.0.0.1", "localhost"),
        ("127.0.1.1", "127.0.1.1", "127.0.1.1"),
        ("[::1]", None, "[::1]"),
    ],
)
def test_the_chief_listens_widely_only_if_its_name_is_debians_loopback(host, resolved, expected, monkeypatch):
    monkeypatch.setattr(addresses.socket, "gethostbyname", lambda name: resolved)
    server, reporter = Mock(), Mock()
    monkeypatch.setattr(grpc, "server", lambda *arguments, **options: server)
    distributed.OracleServer(Mock(), f"{host}:8000", reporter)
    server.add_insecure_port.assert_called_once_with(f"{expected}:8000")
    assert reporter.log_message.called == (expected != host)


def test_a_worker_reaches_the_chief_despite_a_web_proxy(plan_search, monkeypatch):
    (port,) = free_ports(1)
    with socket.create_server(("127.0.0.1", 0)) as silent_proxy:
        variables = {
            "http_proxy": f"http://127.0.0.1:{silent_proxy.getsockname()[1]}",
            "KERASTUNER_ORACLE_IP": "127.0.0.1",
            "KERASTUNER_ORACLE_PORT": str(port),
            "KERASTUNER_TUNER_ID": "tuner0",
            "ZOO_CLUSTER_TIMEOUT": "10",
        }
        for name in ("no_proxy", "no_grpc_proxy", "grpc_proxy", "https_proxy"):
            monkeypatch.delenv(name, raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        state, plan = plan_search("quadratic")
        oracle = SuccessiveHalvingOracle(state, plan, Path())
        with distributed.OracleServer(oracle, f"127.0.0.1:{port}", ProgressReporter()):
            client = distributed.OracleClient(oracle, f"127.0.0.1:{port}")
            client.verify_identity(get_identity(state, plan), "tuner0")
            assert client.create_trial("tuner0").status == "RUNNING"

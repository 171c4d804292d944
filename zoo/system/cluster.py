"""The other machines that the environment names: TF_CONFIG's for training, and KerasTuner's for a search."""

import os
from typing import Any, Literal, NamedTuple

import msgspec

from zoo.errors import InputError


class Member(NamedTuple):
    kind: str
    number: int
    host: str
    port: int

    def __str__(self) -> str:
        return f"{self.kind} {self.number} ({self.host}:{self.port})"


class Cluster(NamedTuple):
    members: list[Member]  # the chief first
    rank: int  # this process's place among them


def arrival_seconds() -> float:
    """Return how long to wait for another machine to start. One that is silent for a third of it counts as dead."""
    text = os.environ.get("ZOO_CLUSTER_TIMEOUT", "60")
    if not text.isdecimal() or not 3 <= int(text) <= 86400:
        raise InputError(f"ZOO_CLUSTER_TIMEOUT must be a whole number of seconds from 3 to 86400, not {text!r}.")
    return float(text)


def parse_address(address: str, source: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    if not host or not port.isdecimal() or not 0 < int(port) < 65536:
        raise InputError(f"{source} has the address {address!r}, which is not HOST:PORT.")
    return host.strip("[]"), int(port)


def check_same_job(expected: dict[str, Any], actual: dict[str, Any], name: str) -> None:
    """Refuse the worker `name` unless its job's identity is the chief's."""
    if differing := [key for key in expected if expected[key] != actual.get(key)]:
        details = ", ".join(f"{key} ({actual.get(key)} against {expected[key]})" for key in differing)
        raise InputError(f"{name} differs from the chief in {details}. Give every worker the same command and data.")


class _Task(msgspec.Struct):
    type: Literal["chief", "worker"]
    index: int


class _Config(msgspec.Struct):
    cluster: dict[Literal["chief", "worker"], list[str]]
    task: _Task


def tuner_from_environment() -> tuple[str, str] | None:
    """Return this tuner's name and the chief's address, if KerasTuner's variables are set."""
    names = ("KERASTUNER_TUNER_ID", "KERASTUNER_ORACLE_IP", "KERASTUNER_ORACLE_PORT")
    name, host, port = values = [os.environ.get(variable, "") for variable in names]
    if not any(values):
        return None
    if not all(values):
        raise InputError(f"{names[values.index('')]} is not set. A shared search needs all of {', '.join(names)}.")
    parse_address(f"{host}:{port}", "KERASTUNER_ORACLE_IP with KERASTUNER_ORACLE_PORT")
    arrival_seconds()
    return name, f"{host}:{port}"


def from_environment() -> Cluster | None:
    """Return the cluster that TF_CONFIG describes, or None if it names no other worker."""
    text = os.environ.get("TF_CONFIG", "").strip()
    if text in ("", "{}"):
        return None
    try:
        config = msgspec.json.decode(text, type=_Config)
    except msgspec.DecodeError as error:
        example = '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}'
        raise InputError(f"TF_CONFIG is malformed: {error}. It should look like {example}") from None
    tasks = {
        (kind, index): address for kind in sorted(config.cluster) for index, address in enumerate(config.cluster[kind])
    }
    addresses = [parse_address(address, "TF_CONFIG") for address in tasks.values()]
    task = (config.task.type, config.task.index)
    if task not in tasks:
        raise InputError(f"TF_CONFIG's task is {task[0]} {task[1]}, which its cluster does not list.")
    if len(set(addresses)) < len(addresses) or ("chief", 1) in tasks:
        raise InputError("TF_CONFIG must give each worker an address of its own, and name at most one chief.")
    arrival_seconds()
    members = [Member(*name, *address) for name, address in zip(tasks, addresses, strict=True)]
    return Cluster(members, list(tasks).index(task)) if len(members) > 1 else None

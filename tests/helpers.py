"""Running the zoo as a real process, and reading what it wrote."""

import json
import os
import shutil
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil

import zoo
from zoo.runs import datasets
from zoo.system.progress import ProgressReporter
from zoo.training import resolution
from zoo.training.options import parse_options

ROOT = Path(__file__).parents[1]
CHROMIUM = os.environ.get("CHROMIUM") or next(
    filter(shutil.which, ("chromium", "chromium-browser", "google-chrome")), ""
)


def start(*arguments, before="", stdout=subprocess.PIPE, stderr=subprocess.PIPE, **environment):
    """Start `zoo WORDS`. `before` is Python that runs first in that process."""
    return subprocess.Popen(
        [sys.executable, "-c", f"import zoo\n{before}\nfrom zoo.cli import run\nrun()", *map(str, arguments)],
        env=os.environ | {"PYTHONPATH": str(ROOT)} | environment,
        stdout=stdout,
        stderr=stderr,
        text=True,
    )


def finish(process, status=0):
    try:
        output, errors = process.communicate(timeout=90)
    finally:
        process.kill()
    assert process.returncode == status, errors
    assert "Traceback" not in (errors or "")
    return output, errors


def run_json(*arguments, **options):
    return json.loads(finish(start(*arguments, "--json", **options))[0])


def wait_for(condition, *processes):
    deadline = time.monotonic() + 120
    while not condition():
        for process in processes:
            assert process.poll() is None, process.communicate()[1]
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)


def free_ports(count):
    listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [listener.getsockname()[1] for listener in listeners]
    for listener in listeners:
        listener.close()
    return ports


def children(process=None):
    """Return the living descendants of a process, or of this one, except for loky's two resource trackers."""
    matches = []
    for child in psutil.Process(process and process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if is_alive(child) and not any("resource_tracker" in argument for argument in child.cmdline()):
                matches.append(child)
    return matches


def is_alive(process):
    try:
        return process.is_running() and (os.name == "nt" or process.status() != psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return False


def listening(process):
    """Return the addresses on which a process and its children accept connections."""
    processes = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
    return [
        connection.laddr
        for member in processes
        for connection in member.net_connections()
        if connection.status == psutil.CONN_LISTEN
    ]


def create_plan(network, **keywords):
    """Return the plan that `zoo.train` would train."""
    options = parse_options(network, keywords)
    recipe, source = resolution.resolve_recipe(options, ProgressReporter())
    return resolution.create_plan(recipe, datasets.split_source(recipe, source), options.user_network)


def weights(directory):
    return zoo.load(directory).get_weights()


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


def events(directory):
    """Return everything in a TensorBoard run as (tag, step, plugin, values), in order. The op graph has no tag."""
    import tensorflow as tf

    matches = []
    for path in sorted(Path(directory).glob("*tfevents*")):
        for record in tf.data.TFRecordDataset(str(path)).as_numpy_iterator():
            event = tf.compat.v1.Event.FromString(record)
            if event.graph_def:
                nodes = tf.compat.v1.GraphDef.FromString(event.graph_def).node
                matches.append(("", 0, "graph", [node.name for node in nodes]))
            for value in event.summary.value:
                plugin = value.metadata.plugin_data.plugin_name
                matches.append((value.tag, event.step, plugin, tf.make_ndarray(value.tensor).tolist()))
    return matches

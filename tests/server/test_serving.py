"""Which models are served, where, and how the command starts and ends."""

import json
import os
import shutil
import signal
import socket
import urllib.request
import zipfile
from pathlib import Path

import keras
import pytest
from helpers import finish, listening, start

from zoo import cli
from zoo.errors import ZooWarning

SHIPPED = ["compact", "mlp", "softmax"]


def test_runs_appear_when_they_finish_and_go_when_they_are_removed(serve, copy_run, seven):
    copy_run("logs/old")
    os.utime("logs/old/metrics.json", (1, 1))
    copy_run("logs/new")
    Path("logs/new/metrics.json").rename("metrics.json")
    served = serve()
    assert served.names() == [*SHIPPED, "logs/old"]
    Path("metrics.json").rename("logs/new/metrics.json")
    assert served.ask("/predict?model=logs/new", seven)[1][0]["label"] == "light"
    assert served.names() == [*SHIPPED, "logs/new", "logs/old"]
    shutil.rmtree("logs/old")
    assert served.names() == [*SHIPPED, "logs/new"]


def test_named_models_are_the_only_ones_and_the_first_is_the_default(serve, copy_run, seven):
    copy_run("logs/other")
    served = serve(copy_run("mine"), "mlp")
    assert served.names() == ["mine", "mlp"]
    assert served.ask("/predict", seven)[1][0]["label"] == "light"
    assert served.ask("/predict?model=logs/other", seven)[0] == 404


@pytest.mark.parametrize("file", ["run.json", "data.json", "metrics.json", "model.keras"])
def test_a_damaged_run_is_left_out_with_one_warning_until_it_is_mended(serve, copy_run, file):
    good, bad = copy_run("logs/good"), copy_run("logs/bad")
    (bad / file).write_bytes(b"{")
    with pytest.warns(ZooWarning, match=f"logs/bad is left out.*{file}") as warned:
        served = serve()
        assert served.names() == served.names() == [*SHIPPED, "logs/good"]
    assert len(warned) == 1
    shutil.copy2(good / file, bad / file)
    assert "logs/bad" in served.names()


def test_a_model_that_fails_to_load_refuses_its_own_requests_only(serve, copy_run, seven):
    zipfile.ZipFile(copy_run("logs/hollow") / "model.keras", "w").close()
    served = serve()
    status, refusal = served.ask("/predict?model=logs/hollow", seven)
    assert status == 400 and "is damaged" in refusal["error"]
    assert served.ask("/predict", seven)[0] == 200


def test_a_named_run_that_has_not_finished_does_not_stop_the_others(serve, copy_run):
    with pytest.warns(ZooWarning, match="has not finished"):
        assert serve(copy_run("early", "interrupted"), "mlp").names() == ["mlp"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["nowhere"], "nowhere is not a run"),
        (["--port", "70000"], "from 0 to 65535"),
        (["--host", ""], "--host is empty"),
        (["--host", "a..b"], "neither an address nor a known name"),
    ],
)
def test_what_cannot_be_served_is_refused(capsys, words, message):
    assert cli.main(["serve", *words]) == 2
    assert message in capsys.readouterr().err


def test_a_port_in_use_is_named_with_the_way_out(serve, capsys):
    port = serve().port
    assert cli.main(["serve", "--port", str(port)]) == 2
    message = capsys.readouterr().err
    assert f"Port {port} is in use" in message and "--port" in message


def test_it_listens_on_ipv6(serve):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this computer has no IPv6")
    served = serve(host="[::1]")
    assert served.url == f"http://[::1]:{served.port}" and served.names() == SHIPPED
    assert served.ask("/models", Host="192.0.2.1")[0] == 403
    with urllib.request.urlopen(f"http://127.0.0.1:{serve(host='::').port}/models") as response:
        assert response.status == 200


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="Windows cannot send Ctrl-C to one process")
def test_the_command_answers_on_loopback_without_tensorflow_and_ends_at_ctrl_c(seven):
    process = start("serve", "--port", 0, "--json", before="import sys; sys.modules['tensorflow'] = None")
    started = json.loads(process.stdout.readline())
    (address,) = listening(process)
    assert started == {"url": f"http://127.0.0.1:{address.port}", "models": SHIPPED} and address.ip == "127.0.0.1"
    with socket.create_connection(address) as unfinished:
        unfinished.sendall(b"POST /predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n")
        with urllib.request.urlopen(f"{started['url']}/predict", seven) as response:
            assert json.load(response)[0]["label"] == "7"
        process.send_signal(signal.SIGINT)
        assert finish(process, 130) == ("", "Interrupted.\n")


@pytest.mark.parametrize("filename", ["model.keras", "model.h5"])
def test_a_keras_file_of_digits_is_served_beside_the_shipped_weights(filename, serve, seven):
    layers = [keras.Input((784,)), keras.layers.Dense(10, "softmax", kernel_initializer="zeros", name="head")]
    model = keras.Sequential(layers)
    model.layers[-1].bias.assign([0, 0, 0, 20, 0, 0, 0, 0, 0, 0])
    model.save(filename)
    served = serve(filename, "compact")
    description = served.ask("/models")[1][0]
    assert (description["kind"], description["parameters"], description["test"]) == ("digits", 7850, None)
    results = served.ask(f"/explain?model={filename}&model=compact", seven)[1]
    assert [result["answers"][0]["label"] for result in results] == ["3", "7"]
    assert "head" in [layer["name"] for layer in served.ask("/layers", seven)[1]]

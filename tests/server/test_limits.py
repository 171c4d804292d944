"""What a request cannot make the server do."""

import io
import json
import struct
import tempfile
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

import pytest
from helpers import wait_for
from PIL import Image

from zoo.server import answers, bodies


def test_a_body_past_the_limit_is_refused_from_its_stated_length_before_any_of_it_is_sent(serve):
    with closing(serve().connect()) as connection:
        connection.request("POST", "/predict", headers={"Content-Length": bodies.MAX_BYTES + 1})
        response = connection.getresponse()
        assert response.status == 413 and "50 MB" in json.load(response)["error"]


@pytest.mark.parametrize("chunked", [False, True])
def test_a_client_that_sends_too_much_still_gets_the_message(serve, monkeypatch, chunked):
    monkeypatch.setattr(bodies, "MAX_BYTES", 1_000_000)
    served, chunks = serve(), [bytes(500_000)] * 40
    assert served.ask("/predict", iter(chunks) if chunked else b"".join(chunks)) == (
        413,
        {"error": "The body is larger than 1 MB. Send a smaller copy."},
    )
    assert served.ask("/predict", iter(chunks[:2]))[0] == 400


@pytest.mark.parametrize("route", ["/predict", "/preview"])
def test_too_many_pixels_are_refused_from_the_pictures_header(serve, seven, route):
    header = b"IHDR" + struct.pack(">II", 11_000, 11_000) + seven[24:29]
    claimed = seven[:12] + header + struct.pack(">I", zlib.crc32(header)) + seven[33:]
    status, refusal = serve().ask(route, claimed)
    assert status == 400 and "more than 120 megapixels" in refusal["error"]


def test_a_large_form_never_reaches_the_disk(serve, seven, monkeypatch):
    served, file = serve(), io.BytesIO()
    Image.open("seven.png").resize((2000, 2000)).save(file, "bmp")
    assert served.ask("/predict", seven)[0] == 200
    before = set(Path().rglob("*"))
    monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    head = b'--edge\r\nContent-Disposition: form-data; name="file"; filename="../large.bmp"\r\n\r\n'
    form = head + file.getvalue() + b"\r\n--edge--\r\n"
    status, (answer,) = served.ask("/predict", form, Content_Type="multipart/form-data; boundary=edge")
    assert (status, answer["label"], answer["input"]) == (200, "7", "../large.bmp")
    assert set(Path().rglob("*")) == before


def test_few_large_bodies_are_held_at_once_and_one_is_decoded_at_a_time(serve, monkeypatch):
    held, decoding, go_on = [], [], threading.Event()
    upload = bodies.Upload
    monkeypatch.setattr(bodies, "Upload", lambda name, content: held.append(len(content)) or upload(name, content))
    monkeypatch.setattr(answers, "predict", lambda model, upload: decoding.append(upload) or go_on.wait(60))
    served = serve()
    with ThreadPoolExecutor(11) as clients:
        large = [clients.submit(served.ask, "/predict", bytes(2_000_000)) for _ in range(10)]
        wait_for(lambda: len(held) >= bodies.LARGE_AT_ONCE and decoding)
        small = clients.submit(served.ask, "/predict", b"small")
        wait_for(lambda: len(b"small") in held)
        at_once = len(held), len(decoding)
        go_on.set()
    assert at_once == (bodies.LARGE_AT_ONCE + 1, 1)
    assert {request.result()[0] for request in (*large, small)} == {200}


def test_clients_that_fall_silent_or_leave_give_up_their_places(serve, monkeypatch):
    monkeypatch.setattr(bodies, "SILENT_SECONDS", 0.5)
    served = serve()
    connections = [served.connect() for _ in range(2 * bodies.LARGE_AT_ONCE)]
    for connection in connections:
        connection.request("POST", "/predict", bytes(bodies.LARGE_BYTES + 1), {"Content-Length": 9_000_000})
    for leaving, silent in zip(connections[::2], connections[1::2], strict=True):
        leaving.close()
        with silent.getresponse() as response:
            assert response.status == 408
    assert "not an image" in served.ask("/predict", bytes(2_000_000))[1]["error"]


def test_no_part_of_a_request_is_opened_as_a_path(serve, seven, copy_run):
    private, served = copy_run("private"), serve()
    for name in ("private", "logs/../private", str(private.resolve()), "\0"):
        assert served.ask(f"/predict?model={quote(name)}", seven)[0] == 404
    for path in ("/static/../routes.py", "/static/%2e%2e/routes.py", "/seven.png"):
        assert served.ask(path)[0] == 404


def test_on_loopback_only_loopbacks_names_are_answered(serve):
    served = serve()
    for host in ("localhost", "LOCALHOST:9000", "127.0.0.1:8080", "[::1]:8080"):
        assert served.ask("/models", Host=host)[0] == 200
    for host in ("site.example", "localhost.site.example", "site.example@localhost", "192.0.2.1", "0.0.0.0", ""):
        assert served.ask("/models", Host=host)[0] == served.ask("/", Host=host)[0] == 403


def test_on_every_interface_addresses_and_the_computers_name_are_answered_but_no_other_name(serve, monkeypatch):
    monkeypatch.setattr("socket.gethostname", lambda: "Laptop.school.example")
    served = serve(host="0.0.0.0")
    for host in ("192.0.2.1:8080", "[2001:db8::1]:8080", "laptop:8080", "laptop.local", "laptop.school.example"):
        assert served.ask("/models", Host=host, Origin=f"http://{host}")[0] == 200
    assert served.ask("/models", Host="site.example", Origin="http://site.example")[0] == 403
    assert served.ask("/models", Host="192.0.2.1", Origin="http://192.0.2.2")[0] == 403


def test_only_the_pages_own_origin_is_answered(serve, seven):
    served = serve()
    assert served.ask("/predict", seven, Origin=served.url)[0] == 200
    for origin in ("http://site.example", "null", "http://127.0.0.1:1", f"{served.url}.site.example", ""):
        assert served.ask("/predict", seven, Origin=origin)[0] == 403


def test_the_page_may_load_nothing_from_elsewhere_and_run_no_inline_script(serve):
    with closing(serve().connect()) as connection:
        connection.request("GET", "/")
        response = connection.getresponse()
        policy = dict(rule.strip().split(" ", 1) for rule in response.headers["Content-Security-Policy"].split(";"))
    assert response.headers["Content-Type"].startswith("text/html")
    assert policy["default-src"] == policy["frame-ancestors"] == "'none'"
    assert set(" ".join(policy.values()).split()) == {"'none'", "'self'", "data:"}

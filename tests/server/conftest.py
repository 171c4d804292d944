"""A real server on a free port, in a thread of the test's own process."""

import http.client
import json
import shutil
import threading
from datetime import date, timedelta
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
from helpers import ROOT
from PIL import Image, ImageDraw

import zoo
from zoo.server.listening import Server
from zoo.server.offer import Offer


class Served:
    def __init__(self, models, host, port, network):
        self.server = Server(Offer([str(model) for model in models], network), host, port)
        self.url = self.server.url
        self.port = urlsplit(self.url).port
        self._thread = threading.Thread(target=self.server.run)
        self._thread.start()
        self.ask("/models")  # which waits until it has warmed up

    def stop(self):
        self.server.stop()
        self._thread.join()

    def connect(self):
        return http.client.HTTPConnection(urlsplit(self.url).hostname, self.port, timeout=90)

    def ask(self, path, body=None, **headers):
        """Return the status and the JSON. A list is sent as JSON, and an iterator in chunks."""
        connection = self.connect()
        body = json.dumps(body).encode() if isinstance(body, list) else body
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request("GET" if body is None else "POST", path, body, headers)
        with connection.getresponse() as response:
            assert response.headers["Content-Type"] == "application/json"
            document = json.load(response)
        connection.close()
        return response.status, document

    def names(self):
        return [model["name"] for model in self.ask("/models")[1]]


@pytest.fixture
def serve():
    started = []

    def start(*models, host="127.0.0.1", port=0, network=None):
        started.append(Served(models, host, port, network))
        return started[-1]

    yield start
    for served in started:
        served.stop()


@pytest.fixture
def seven():
    picture = Image.new("L", (300, 300), 255)
    ImageDraw.Draw(picture).line([(90, 60), (200, 60), (130, 240)], 0, 10)
    picture.save("seven.png")
    return Path("seven.png").read_bytes()


@pytest.fixture
def copy_run():
    """Copy one of the stored runs, by default that of dark and light pictures."""
    return lambda to, stored="own-data/pictures-run": Path(shutil.copytree(ROOT / "tests/stored/format-1" / stored, to))


@pytest.fixture(scope="session")
def parcels(tmp_path_factory):
    """A run on a table with IDs, dates, a unit, decimal commas, and markup in its names."""
    folder, random = tmp_path_factory.mktemp("parcels"), np.random.default_rng(0)
    lines = ["id;sent;weight;<b>depot</b>;size"]
    for row in range(200):
        weight, day = random.uniform(1, 9), date(2024, 1, 1) + timedelta(row)
        size = "<img src=x onerror=alert(1)>" if weight > 5 else "small"
        depot = ("north", "<i>south</i>")[row % 2]
        lines.append(f"{row + 1};{day:%d.%m.%Y};{f'{weight:.2f}'.replace('.', ',')} kg;{depot};{size}")
    (folder / "parcels.csv").write_text("\n".join(lines))
    options = {"data": folder / "parcels.csv", "target": "size", "steps": 200, "learning_rate": 0.05}
    return zoo.train("softmax", run_dir=folder / "run", verbose=False, **options).path

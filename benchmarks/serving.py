"""`zoo serve` under load beside a plain Flask app with the same network, and how soon the page answers a stroke.

python -m benchmarks.serving [SECONDS]      the length of each load; by default a minute
"""

import http.client
import io
import itertools
import json
import os
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import psutil
from PIL import Image

import zoo
from benchmarks.measure import ROOT, ZOO, machine, markdown, spread
from zoo import data

CLIENTS = 8
WARM_UP_SECONDS = 3
STROKES = 30
# Resolves with the milliseconds from the next move of the pen to the frame that shows every model's answer to it.
TIME_NEXT_MOVE = """() => {
    window.timed = new Promise((resolve) => addEventListener("pointermove", ({ timeStamp }) => {
        const answers = new PerformanceObserver((list) => {
            if (!list.getEntries().some((one) => one.name.includes("/explain") && one.startTime > timeStamp)) return;
            answers.disconnect();
            requestAnimationFrame(() => resolve(performance.now() - timeStamp));
        });
        answers.observe({ type: "resource" });
    }, { once: true, capture: true }));
}"""

Example = tuple[bytes, str]  # a PNG and its label


def examples() -> list[Example]:
    x, y = data.split(data.read("mnist"), seed=0, validation_fraction=0.1, test_fraction=0.1).test
    found = []
    for pixels, label in zip(x[:1000], y[:1000], strict=True):
        file = io.BytesIO()
        Image.fromarray(pixels[..., 0]).save(file, "png")
        found.append((file.getvalue(), str(label)))
    return found


@contextmanager
def serving(command: Sequence[str], folder: str) -> Iterator[tuple[psutil.Popen, int]]:
    """Start a command whose next word is a port, and wait until it listens."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    process = psutil.Popen([*command, str(port)], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    try:
        while not any(one.status == psutil.CONN_LISTEN for one in process.net_connections()):
            if process.poll() is not None:
                raise RuntimeError(f"{command} ended with {process.returncode}.")
            time.sleep(0.1)
        yield process, port
    finally:
        process.kill()
        process.wait()


def client(port: int, pictures: list[Example], until: float) -> list[bool | None]:
    """Ask one after the other. Return whether each answer was right, or None where the request failed."""
    outcomes: list[bool | None] = []
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as connection:
        for picture, label in itertools.cycle(pictures):
            if time.perf_counter() > until:
                break
            outcome = None
            with suppress(OSError, http.client.HTTPException):
                connection.request("POST", "/predict", picture, {"Content-Type": "image/png"})
                response = connection.getresponse()
                content = response.read()
                outcome = json.loads(content)[0]["label"] == label if response.status == 200 else None
            if outcome is None:
                connection.close()
            outcomes.append(outcome)
    return outcomes


def load(process: psutil.Popen, port: int, pictures: list[Example], seconds: float) -> tuple[float, list[str]]:
    """Return the answers in a second, and the other cells of the table's row."""
    started, megabytes = time.perf_counter(), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, port, pictures[one::CLIENTS], started + seconds) for one in range(CLIENTS)]
        for _ in range(3):
            time.sleep(seconds / 3)
            megabytes.append(f"{process.memory_info().rss / 1e6:,.0f}")
    outcomes = [outcome for one in clients for outcome in one.result()]
    answered = [outcome for outcome in outcomes if outcome is not None]
    rate = len(answered) / (time.perf_counter() - started)
    return rate, [str(len(outcomes) - len(answered)), f"{statistics.fmean(answered):.1%}", ", ".join(megabytes)]


def stroke_milliseconds(chromium: str, port: int) -> list[float]:
    """Draw a 7 in small moves, from a new server's first request on, and wait for the answers after each."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.goto(f"http://127.0.0.1:{port}")
        page.locator(".card").first.wait_for()
        pad = page.locator("#pad").bounding_box()
        assert pad
        x, y, found = pad["x"] + 200, pad["y"] + 80, []
        page.mouse.move(x, y)
        page.mouse.down()
        for move in range(STROKES):
            x, y = (x + 14, y) if move < STROKES / 3 else (x - 4, y + 11)
            page.wait_for_timeout(200)
            page.evaluate(TIME_NEXT_MOVE)
            page.mouse.move(x, y)
            found.append(page.evaluate("window.timed"))
        return found


def main(seconds: float) -> None:
    pictures, rates, cells = examples(), {}, {}
    with tempfile.TemporaryDirectory() as folder:
        zoo.export("compact", "keras", Path(folder, "compact.keras"))
        commands = {
            "zoo serve": [*ZOO, "serve", "--port"],
            "Flask, model.predict": [sys.executable, str(ROOT / "benchmarks/peers/flask_app.py"), "compact.keras"],
        }
        for name, command in commands.items():
            with serving(command, folder) as (process, port):
                load(process, port, pictures, WARM_UP_SECONDS)
                rates[name], cells[name] = load(process, port, pictures, seconds)
        header = ("Server", "Answers a second", "Ours ÷ its", "Failed", "Right", "MB after each third of the time")
        rows = [
            (name, f"{rate:,.0f}", f"{rates['zoo serve'] / rate:.1f}", *cells[name]) for name, rate in rates.items()
        ]
        print(machine(), f"{CLIENTS} clients for {seconds:g} s:", markdown(header, rows), sep="\n\n")

        if chromium := shutil.which(os.environ.get("CHROMIUM", "chromium")):
            with serving(commands["zoo serve"], folder) as (_, port):
                milliseconds = spread(stroke_milliseconds(chromium, port), digits=0)
            print(f"\nFrom a move of the pen to the answers of all three shipped models: {milliseconds} ms")
        else:
            print("\nThe page was not timed. Install Chromium, or give its path as CHROMIUM.")


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 60)

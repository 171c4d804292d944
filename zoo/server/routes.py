"""Which request gets which answer."""

import asyncio
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from zoo.errors import InputError, ZooError, ZooWarning, unknown
from zoo.inference.inputs import Upload
from zoo.server import answers
from zoo.server.bodies import Bodies
from zoo.server.offer import Model, Offer
from zoo.server.responses import Document, Refusal

_STATIC = Path(__file__).with_name("static")
# Not from `mimetypes`, which on Windows can call a script plain text. A browser then refuses to run it.
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def application(offer: Offer) -> Starlette:
    interface = _Interface(offer)
    routes = [
        _file_route("/", _STATIC / "index.html"),
        Route("/models", interface.models),
        Route("/predict", interface.predict, methods=["POST"]),
        Route("/explain", interface.explain, methods=["POST"]),
        Route("/layers", interface.layers, methods=["POST"]),
        Route("/preview", interface.preview, methods=["POST"]),
        *(_file_route(f"/static/{file.name}", file) for file in _STATIC.iterdir() if file.suffix in _TYPES),
    ]
    return Starlette(routes=routes, exception_handlers=dict.fromkeys((HTTPException, ZooError, Exception), _refuse))


class _Interface:
    """Requests are received side by side, and worked on one at a time.

    So only one picture is ever decoded in memory, and code that changes the whole process, as hiding Pillow's warnings
    and importing TensorFlow do, never runs beside itself.
    """

    def __init__(self, offer: Offer) -> None:
        self._offer = offer
        self._bodies = Bodies()
        self._worker = ThreadPoolExecutor(max_workers=1)

    async def models(self, request: Request) -> Response:
        return await self._in_turn(self._descriptions)

    async def predict(self, request: Request) -> Response:
        name = request.query_params.get("model")
        return await self._with_body(request, lambda upload: answers.predict(self._model(name), upload))

    async def explain(self, request: Request) -> Response:
        names = dict.fromkeys(request.query_params.getlist("model") or [""])
        return await self._with_body(request, lambda upload: answers.explain(list(map(self._model, names)), upload))

    async def layers(self, request: Request) -> Response:
        name, example = request.query_params.get("model"), request.query_params.get("example", "0")
        if not example.isdecimal() or len(example) > 9:
            raise InputError(f"?example= counts the digits or rows from 0, and cannot be {example!r}.")
        return await self._with_body(request, lambda upload: answers.layers(self._model(name), upload, int(example)))

    async def preview(self, request: Request) -> Response:
        return await self._with_body(request, answers.preview)

    async def _with_body(self, request: Request, work: Callable[[Upload], Any]) -> Response:
        async with self._bodies.read(request) as upload:
            return await self._in_turn(lambda: work(upload))

    async def _in_turn(self, work: Callable[[], Any]) -> Response:
        return await asyncio.wrap_future(self._worker.submit(lambda: Document(work())))

    def _descriptions(self) -> list[dict[str, Any]]:
        self._offer.refresh()
        return [model.description for model in self._offer.models.values()]

    def _model(self, name: str | None) -> Model:
        model = self._offer.find(name)
        if model is None:
            raise HTTPException(404, str(unknown("model", name, self._offer.models)))
        return model


def _file_route(path: str, file: Path) -> Route:
    content = file.read_bytes()

    async def send_file(request: Request) -> Response:
        return Response(content, media_type=_TYPES[file.suffix])

    return Route(path, send_file)


async def _refuse(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        if error.detail in ("Not Found", "Method Not Allowed"):
            return Refusal(error.status_code, f"{error.detail}. Use GET /models or POST /predict.", error.headers)
        return Refusal(error.status_code, error.detail)
    if isinstance(error, ZooError):
        return Refusal(400, str(error))
    warnings.warn(f"A request failed: {error!r}", ZooWarning, 2)
    return Refusal(500, "The server failed at this request. Its terminal says why.")

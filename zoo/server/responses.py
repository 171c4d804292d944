"""Answers and refusals, as JSON."""

import asyncio
import base64
import io
import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from PIL import Image
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

_LINGER_SECONDS = 5


class Document(JSONResponse):
    """JSON, spelled as the command line's --json spells it."""

    def render(self, content: Any) -> bytes:
        return f"{json.dumps(content)}\n".encode()


class Refusal(Document):
    """An error, which may be sent while the client is still sending its body."""

    def __init__(self, status: int, message: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__({"error": message}, status, {**(headers or {}), "Connection": "close"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        # Hanging up on a client that is still sending would show it a broken pipe in place of the message.
        if not scope.get("body_is_read"):
            with suppress(TimeoutError):
                async with asyncio.timeout(_LINGER_SECONDS):
                    while (await receive()).get("more_body"):
                        pass
        await send({"type": "http.response.body", "body": b""})


def data_url(image: Image.Image, format: str) -> str:
    """Return a picture as text that a page can show."""
    file = io.BytesIO()
    image.save(file, format)
    return f"data:image/{format};base64,{base64.b64encode(file.getvalue()).decode()}"

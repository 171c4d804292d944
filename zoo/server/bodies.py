"""Reading a request's body into memory, and never onto the disk."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from starlette.datastructures import Headers, UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import Request

from zoo.errors import InputError
from zoo.inference.inputs import Upload

MAX_BYTES = 50_000_000
LARGE_BYTES = 250_000
LARGE_AT_ONCE = 4
SILENT_SECONDS = 30


class Bodies:
    """Only a few large bodies are in memory at once. The others wait unread, and small ones never wait."""

    def __init__(self) -> None:
        self._places = asyncio.Semaphore(LARGE_AT_ONCE)

    @asynccontextmanager
    async def read(self, request: Request) -> AsyncIterator[Upload]:
        """Give the body, or a form's field `file`. It keeps its place until the context ends."""
        _check_size(int(request.headers.get("content-length", 0)))
        async with AsyncExitStack() as place:
            chunks = self._chunks(request, place)
            if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
                yield await _form_file(request.headers, chunks)
            else:
                yield Upload("body", b"".join([chunk async for chunk in chunks]))

    async def _chunks(self, request: Request, place: AsyncExitStack) -> AsyncGenerator[bytes]:
        """Count the bytes as they come, since a chunked body states no length."""
        size, more = 0, True
        while more:
            try:
                async with asyncio.timeout(SILENT_SECONDS):
                    message = await request.receive()
            except TimeoutError:
                raise HTTPException(408, f"No more of the body came for {SILENT_SECONDS} seconds.") from None
            if message["type"] == "http.disconnect":
                raise HTTPException(400, "The body was cut short.")
            chunk, more = message["body"], message["more_body"]
            request.scope["body_is_read"] = not more
            if size <= LARGE_BYTES < size + len(chunk):
                await place.enter_async_context(self._places)
            size += len(chunk)
            _check_size(size)
            yield chunk


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise HTTPException(413, f"The body is larger than {MAX_BYTES / 1e6:g} MB. Send a smaller copy.")


async def _form_file(headers: Headers, chunks: AsyncGenerator[bytes]) -> Upload:
    parser = MultiPartParser(headers, chunks, max_files=1, max_fields=20)
    parser.spool_max_size = MAX_BYTES  # past this size, it would move a file to the disk
    try:
        form = await parser.parse()
    except MultiPartException as error:
        raise InputError(f"Cannot read the form: {error.message}") from None
    file = form.get("file")
    if not isinstance(file, UploadFile):
        raise InputError("The form has no file in a field named 'file'. With curl, give -F file=@photo.jpg.")
    upload = Upload(file.filename or "file", await file.read())
    await form.close()
    return upload

"""Keeping other web sites out. Any page in the user's browser can send a request to this computer's ports."""

import ipaddress
import re
import socket

from starlette.datastructures import Headers, MutableHeaders
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from zoo.server.responses import Refusal

_HOST = re.compile(r"(?:\[(?P<ipv6>[0-9a-f:.]+)\]|(?P<name>[\w.-]+))(?::\d+)?")
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Guard:
    """Refuses a foreign `Host` or `Origin`, and tells the browser to run nothing but the page's own files."""

    def __init__(self, app: ASGIApp, host: str, is_private: bool) -> None:
        self._app = app
        self._is_private = is_private
        self._names = {"localhost", host.lower()}
        if not is_private:
            machine = socket.gethostname().lower()
            short = machine.partition(".")[0]
            self._names |= {machine, short, f"{short}.local"}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        headers = Headers(scope=scope)
        host, origin = headers.get("host", "").lower(), headers.get("origin")
        app = self._app
        if not self._is_ours(host):
            app = Refusal(403, f"This server is not {host!r}. Use the address that `zoo serve` printed.")
        elif origin is not None and origin.lower() not in (f"http://{host}", f"https://{host}"):
            app = Refusal(403, f"This server answers its own page, and not one from {origin!r}.")
        await app(scope, receive, send_with_headers)

    def _is_ours(self, host: str) -> bool:
        """A site can point its own name at this computer, but it cannot pose as a bare address.

        The port is left aside, as a tunnel or a container changes it.
        """
        match = _HOST.fullmatch(host)
        if not match:
            return False
        name = match["ipv6"] or match["name"]
        try:
            return ipaddress.ip_address(name).is_loopback or not self._is_private
        except ValueError:
            return name in self._names

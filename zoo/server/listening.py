"""Opening the port, and running the web server on it."""

import errno
import ipaddress
import socket

import uvicorn

from zoo import runs
from zoo.errors import InputError
from zoo.server import answers, routes
from zoo.server.guard import Guard
from zoo.server.offer import Offer
from zoo.system.addresses import listening_host


class Server:
    """Listens from the moment it is made, and answers once it is run."""

    def __init__(self, offer: Offer, host: str, port: int) -> None:
        host = host.strip("[]")
        self._offer = offer
        self._socket = _listen(host, port)
        bound, port = self._socket.getsockname()[:2]
        address = ipaddress.ip_address(bound)
        self.is_private = address.is_loopback
        self.url = _url("localhost" if address.is_unspecified else host, port)
        self.url_for_others = _url(socket.gethostname() if address.is_unspecified else host, port)
        config = uvicorn.Config(
            Guard(routes.application(offer), host, self.is_private),
            lifespan="off",
            ws="none",
            log_config=None,
            log_level="critical",
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_graceful_shutdown=1,
        )
        self._uvicorn = uvicorn.Server(config)

    def run(self) -> None:
        """Answer requests until Ctrl-C, or until another thread calls `stop`."""
        for model in self._offer.models.values():
            if model.stored.path.parent == runs.SHIPPED:  # a user's run might need TensorFlow, which takes seconds
                answers.warm_up(model)
        self._uvicorn.run([self._socket])

    def stop(self) -> None:
        self._uvicorn.should_exit = True


def _listen(host: str, port: int) -> socket.socket:
    if not 0 <= port <= 65_535:
        raise InputError(f"--port must be from 0 to 65535, not {port}.")
    if not host:
        raise InputError("--host is empty. Give 127.0.0.1 for this computer alone, or 0.0.0.0 for its network.")
    try:
        found = socket.getaddrinfo(listening_host(host), port, type=socket.SOCK_STREAM)
    except OSError, UnicodeError:
        raise InputError(f"--host {host} is neither an address nor a known name. Give one such as 127.0.0.1.") from None
    family, _, _, _, address = min(found, key=lambda one: one[0] != socket.AF_INET)  # IPv4, if the name has both
    try:
        both_families = address[0] == "::" and socket.has_dualstack_ipv6()
        listener = socket.create_server(address, family=family, dualstack_ipv6=both_families)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise InputError(
                f"Port {port} is in use, perhaps by another `zoo serve`. Stop that program, or choose another --port."
            ) from None
        reason = str(error.strerror).partition(" (while")[0]
        raise InputError(f"Cannot listen on {_url(host, port)}: {reason}. Choose another --host or --port.") from None
    # Otherwise the system holds back each answer's body for 40 ms, until its headers have been acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(host: str, port: int) -> str:
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

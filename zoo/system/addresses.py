"""Where a server must listen so that other machines reach it by the name that they were given."""

import socket

_OWN_NAMES_ADDRESS = "127.0.1.1"


def listening_host(host: str) -> str:
    """Return `host`, or every interface if it is a name that means loopback on this machine alone.

    Debian and Ubuntu give a machine's own name the address 127.0.1.1, and nothing here tells which of its real
    addresses the others know it by. 127.0.0.1, `localhost` and other names for that address stay private.
    """
    if host == _OWN_NAMES_ADDRESS or ":" in host:  # that very address was asked for, or one in IPv6
        return host
    try:
        address = socket.gethostbyname(host)
    except OSError, UnicodeError:
        return host  # listening on it fails, with a better message
    return "0.0.0.0" if address == _OWN_NAMES_ADDRESS else host

"""Free ports for servers on 127.0.0.1. As a script, this prints one."""

import random
import socket
from contextlib import suppress

_NON_EPHEMERAL_PORTS = range(20_000, 32_768)


def find_free_port() -> int:
    """Return a TCP port that stays free while a server starts or restarts on it.

    The kernel assigns it to no other socket, because it is below the ephemeral range. The UDP port
    of the same number stays bound until this process exits, as a lock against other callers.
    """
    for port in random.sample(_NON_EPHEMERAL_PORTS, 1000):
        with suppress(OSError), socket.socket(type=socket.SOCK_DGRAM) as lock:
            lock.bind(("127.0.0.1", port))
            socket.create_server(("127.0.0.1", port)).close()
            lock.detach()
            return port
    raise OSError(f"no free port was found in {_NON_EPHEMERAL_PORTS}")


if __name__ == "__main__":
    print(find_free_port())

"""Stands in for Redis where none is installed. Run as `python -m ... CONFIG`; keeps no data."""

import socket
import sys
from pathlib import Path
from typing import Any

from fakeredis import TcpFakeServer


class _Server(TcpFakeServer):
    request_queue_size = 128

    def get_request(self) -> tuple[socket.socket, Any]:
        connection, address = super().get_request()
        # Replies to a pipeline would otherwise wait 40 ms for an acknowledgement.
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return connection, address


def main() -> None:
    config = dict(line.split(" ", 1) for line in Path(sys.argv[1]).read_text().splitlines())
    server = _Server((config["bind"], int(config["port"])))
    server.fake_server.config[b"requirepass"] = config["requirepass"].encode()
    server.serve_forever()


if __name__ == "__main__":
    main()

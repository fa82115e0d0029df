"""An S3 server's address at which chosen requests are refused, or lose their reply."""

import http.client
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.harness.machine import free_port


@dataclass
class Fault:
    method: str
    pattern: str
    # The status and the code to answer with; None lets the request through and drops the reply.
    answer: tuple[int, str] | None
    times: float
    met: int = 0


class FaultyS3(ThreadingHTTPServer):
    def __init__(self, s3):
        super().__init__(("127.0.0.1", free_port()), _Handler)
        self.target, self.faults = s3.port, []
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self.server_port}"}
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that was killed is no news."""

    def refuse(self, method, pattern, status, code, times=float("inf")):
        self.faults.append(Fault(method, pattern, (status, code), times))
        return self.faults[-1]

    def lose_reply(self, method, pattern, times=1):
        self.faults.append(Fault(method, pattern, None, times))
        return self.faults[-1]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _serve(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        due = (f for f in self.server.faults if f.method == self.command and f.met < f.times)
        if fault := next((f for f in due if re.search(f.pattern, self.path)), None):
            fault.met += 1
        if fault and fault.answer:
            status, code = fault.answer
            data = f"<Error><Code>{code}</Code></Error>".encode()
            headers = [("Content-Length", len(data))]
        else:
            status, headers, data = self._forward(body)
        self.close_connection = True
        if not fault or fault.answer:
            self.send_response_only(status)
            for name, value in [*headers, ("Connection", "close")]:
                if name.lower() != "transfer-encoding":
                    self.send_header(name, value)
            self.end_headers()
            self.wfile.write(data)

    def _forward(self, body):
        line = http.client.HTTPConnection("127.0.0.1", self.server.target)
        try:
            line.request(self.command, self.path, body, dict(self.headers))
            reply = line.getresponse()
            return reply.status, reply.getheaders(), reply.read()
        finally:
            line.close()

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _serve

"""An HTTP proxy on loopback that delays, paces, refuses or damages chosen requests."""

import http.client
import itertools
import os
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

_HOP_HEADERS = ("connection", "expect", "transfer-encoding", "content-length")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    body_bytes: int
    headers: Message
    client_port: int
    arrived_at: float

    @property
    def is_part(self):
        return self.method == "PUT" and "partNumber=" in self.path

    @property
    def completes(self):
        return self.method == "POST" and "uploadId=" in self.path

    @property
    def is_data(self):
        """About a workload's object, rather than a listing, a note or the preflight's probe."""
        name = self.path.partition("?")[0]
        return "/storagebench-" in name and not name.endswith((".json", "/probe"))

    @property
    def writes_data(self):
        return self.is_data and self.method == "PUT"

    @property
    def reads_data(self):
        return self.is_data and self.method == "GET"


@dataclass(frozen=True)
class Answer:
    status: int
    headers: dict[str, str]
    body: bytes
    # Hang up halfway through the body.
    cut_short: bool = False
    # When to send it, on the monotonic clock. It is made ready before, so that it leaves on time.
    due_at: float = 0


def s3_error(status, code):
    body = f"<Error><Code>{code}</Code><Message>Injected</Message></Error>".encode()
    return Answer(status, {"Content-Type": "application/xml"}, body)


def pass_on(request, forward):
    return forward()


class Proxy(ThreadingHTTPServer):
    """`rule(request, forward)` gives each answer; `forward()` fetches the real server's."""

    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port = server_port
        self.rule: Callable[[Request, Callable[[], Answer]], Answer | None] = pass_on
        self.requests: list[Request] = []
        self._closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    @property
    def endpoint(self):
        return f"http://127.0.0.1:{self.server_address[1]}"

    def on(self, matches, rule):
        self.rule = lambda request, forward: (rule if matches(request) else pass_on)(
            request, forward
        )

    def stall(self, request, forward):
        """A rule that never answers."""
        self._closing.wait()

    def server_close(self):
        self._closing.set()
        self.shutdown()
        super().server_close()

    def handle_error(self, request, client_address):
        """Clients that are killed hang up at any point."""


def refuse(status, code):
    return lambda request, forward: s3_error(status, code)


def take(seconds):
    """A rule under which a request takes this long in all, the real server's time included."""
    return lambda request, forward: replace(forward(), due_at=request.arrived_at + seconds)


def share_link(bytes_per_second):
    """A rule under which all requests queue for one link of this rate."""
    lock, free_at = threading.Lock(), 0.0

    def rule(request, forward):
        nonlocal free_at
        answer = forward()
        with lock:
            seconds = (request.body_bytes + len(answer.body)) / bytes_per_second
            free_at = max(free_at, request.arrived_at) + seconds
            return replace(answer, due_at=free_at)

    return rule


def one_stall(seconds, *, after_requests):
    """A rule under which the server stands still once."""
    arrivals, ends_at = itertools.count(), 0.0

    def rule(request, forward):
        nonlocal ends_at
        if next(arrivals) == after_requests:
            ends_at = time.monotonic() + seconds
        time.sleep(max(ends_at - time.monotonic(), 0))
        return forward()

    return rule


def _wait_until(due_at):
    """One long sleep would end about 0.2 ms late, which calibration would count as ours."""
    time.sleep(max(due_at - time.monotonic() - 0.0005, 0))
    while time.monotonic() < due_at:
        os.sched_yield()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def parse_request(self):
        self._arrived_at = time.monotonic()
        return super().parse_request()

    def _relay(self):
        size_bytes = int(self.headers.get("Content-Length", 0))
        body = self.rfile.read(size_bytes)
        request = Request(
            self.command,
            self.path,
            size_bytes,
            self.headers,
            self.client_address[1],
            self._arrived_at,
        )
        self.server.requests.append(request)
        answer = self.server.rule(request, lambda: self._forward(body))
        self.close_connection = answer is None or answer.cut_short
        if answer is not None:
            with suppress(OSError):
                self._send(answer)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = _relay

    def _forward(self, body):
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=120)
        with closing(upstream):
            # The Host header stays the client's, as it is signed.
            upstream.putrequest(self.command, self.path, skip_host=True, skip_accept_encoding=True)
            for name, value in self.headers.items():
                upstream.putheader(name, value)
            upstream.endheaders(body)
            response = upstream.getresponse()
            return Answer(response.status, dict(response.getheaders()), response.read())

    def _send(self, answer):
        body = b"" if self.command == "HEAD" else answer.body
        length = answer.headers.get("Content-Length", 0) if self.command == "HEAD" else len(body)
        lines = [f"HTTP/1.1 {answer.status} Answer", f"Content-Length: {length}"]
        lines += [f"{k}: {v}" for k, v in answer.headers.items() if k.lower() not in _HOP_HEADERS]
        message = "\r\n".join([*lines, "", ""]).encode("latin-1")
        message += body[: len(body) // 2] if answer.cut_short else body
        _wait_until(answer.due_at)
        self.wfile.write(message)

    def log_message(self, *arguments):
        pass

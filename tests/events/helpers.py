import contextlib
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from loopbreak.events.hub import Hub
from loopbreak.events.record import Incident, RequestInfo
from loopbreak.settings.model import Settings
from loopbreak.store.open import open_store
from loopbreak_detectors import Detection, Message
from loopbreak_detectors.detection import Span
from tests.support.upstream import Asked


@contextlib.asynccontextmanager
async def running(folder, **given):
    settings = Settings(**{"store": str(folder / "store.db"), "timeouts": {"store": 10}} | given)
    store = await open_store(settings)
    hub = Hub(settings, store)
    await hub.start()
    try:
        yield hub
    finally:
        await hub.close()
        await store.close()


def call(**fields):
    usual = {"id": uuid.uuid4().hex, "started": 1.0, "dialect": "chat", "upstream": "default", "model": "m"}
    return RequestInfo(**usual | {"mode": "enforce", "tenant": "t", "conversation": "c"} | fields)


def incident(detection=None, *, of=None, **fields):
    detection = detection or Detection("tool_loop", "block", "ls was called 4 times")
    usual = {"id": uuid.uuid4().hex, "time": 1700000000.25, "action": "block", "outcome": "recovered"}
    return Incident(request=of or call(), detection=detection, **usual | fields)


def stream_incident(lead="Start. ", unit="again and ", copies=50, tail="", **fields):
    text = lead + unit * copies
    span = Span("content", len(lead), len(lead + unit), len(text))
    detection = Detection("output_loop", "block", "the answer repeats", unit=unit, span=span)
    return incident(detection, **{"reply": Message("assistant", text + tail), "action": "resume"} | fields)


class Receiver(ThreadingHTTPServer):
    """Takes POSTs on loopback, and answers with `status`, or never if that is None."""

    def __init__(self, status=200, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.status, self.asked, self.done = status, [], threading.Event()
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}/v1"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *error):
        self.done.set()
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        self.server.asked.append(Asked("POST", self.path, self.headers, body))
        if self.server.status is None:
            self.server.done.wait()
            return
        self.send_response(self.server.status)
        self.send_header("location", "/moved")
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass

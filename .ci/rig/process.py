"""A server as a process of its own on a loopback port."""

import socket
import subprocess
import time

import psutil


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def eventually(condition, seconds=20):
    """Wait for something that another thread or process does."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return value


class Listener:
    """Anything that serves HTTP on a loopback port."""

    port: int

    @property
    def origin(self):
        return f"http://127.0.0.1:{self.port}"

    @property
    def url(self):
        return self.origin + "/v1"


class ServerProcess(Listener):
    """Runs `command`, which must listen on `port`, for the length of a `with` block.

    All that it prints is added to the file `output`. Other options go to `subprocess.Popen`.
    """

    def __init__(self, command, port, output, **popen):
        self.command, self.port, self.output, self._popen = command, port, output, popen

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *error):
        self.stop()

    def start(self):
        with self.output.open("ab") as output:
            self.process = subprocess.Popen(self.command, stdout=output, stderr=output, **self._popen)
        try:
            eventually(lambda: self._is_running() and self.is_ready(), 150)
        except BaseException:
            self.stop()
            raise

    def stop(self):
        """Ends the process as a crash does."""
        self.process.kill()
        self.process.wait()

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def rss_mb(self):
        return sum(each.memory_info().rss for each in self._with_children()) / 2**20

    def cpu_seconds(self):
        return sum(sum(each.cpu_times()[:2]) for each in self._with_children())

    def _with_children(self):
        own = psutil.Process(self.process.pid)
        return [own, *own.children(recursive=True)]

    def _is_running(self):
        assert self.process.poll() is None, self.output.read_text(errors="replace")
        return True

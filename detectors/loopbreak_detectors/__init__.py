"""Detect loops in model output and agent histories. Pure: no I/O, no clock, no proxy."""

from loopbreak_detectors.config import Config, ConfigError
from loopbreak_detectors.detection import Detection, Mark, Span
from loopbreak_detectors.message import Call, Message
from loopbreak_detectors.runner import Transcript, check, review
from loopbreak_detectors.stream.watcher import StreamWatcher, scan

__all__ = [
    "Call",
    "Config",
    "ConfigError",
    "Detection",
    "Mark",
    "Message",
    "Span",
    "StreamWatcher",
    "Transcript",
    "check",
    "review",
    "scan",
]

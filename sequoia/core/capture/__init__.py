"""Turning a function over static buffers into a fast callable that is checked against it."""

from sequoia.core.capture.captured import Capturer, capture, is_in_capture
from sequoia.core.capture.rules import CaptureError
from sequoia.core.capture.tape import charge, check_also_after, is_recording

__all__ = [
    "CaptureError",
    "Capturer",
    "capture",
    "charge",
    "check_also_after",
    "is_in_capture",
    "is_recording",
]

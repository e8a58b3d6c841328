"""Turning a function over static buffers into a fast callable that is checked against it."""

from sequoia.capture.captured import Capturer, capture, is_in_capture
from sequoia.capture.checks import check_capturable
from sequoia.capture.rules import CaptureError
from sequoia.capture.tape import charge, check_also_after, is_free_to_read, is_recording
from sequoia.capture.together.lockstep import in_any_run

__all__ = [
    "CaptureError",
    "Capturer",
    "capture",
    "charge",
    "check_also_after",
    "check_capturable",
    "in_any_run",
    "is_free_to_read",
    "is_in_capture",
    "is_recording",
]

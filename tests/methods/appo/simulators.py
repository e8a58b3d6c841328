"""Environments that show what the runners did."""

import os
from pathlib import Path

from tests.probes import Constant


class Tallied(Constant):
    """Adds a byte, at each step, to a file named after its process."""

    def __init__(self, folder):
        super().__init__()
        self.path = Path(folder, f"steps-{os.getpid()}")

    def step(self, action):
        with self.path.open("ab") as file:
            file.write(b".")
        return super().step(action)


class Broken(Constant):
    """Goes wrong in any process but its `driver`, which runs the tests."""

    def __init__(self, driver, fault):
        super().__init__()
        self.fault = None if os.getpid() == driver else fault

    def step(self, action):
        if self.fault == "raise":
            raise KeyError("broken")
        if self.fault == "die":
            os._exit(3)
        return super().step(action)


def steps_by_process(folder):
    files = Path(folder).glob("steps-*")
    return {int(path.name.removeprefix("steps-")): path.stat().st_size for path in files}

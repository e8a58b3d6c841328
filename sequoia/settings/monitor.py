"""How a caller follows a run. Methods never see it."""

from typing import Any


class Monitor:
    """Hears of a run's progress, and does nothing with it."""

    def on_start(self, train_steps: int) -> None:
        """The Method has accepted the Setting, and nothing has been trained yet."""

    def on_stage(self, description: str) -> None:
        """Training or testing has moved on."""

    def on_compile(self) -> None:
        """A captured function is about to be compiled."""

    def on_steps(self, env_steps: int, capture_seconds: float) -> None:
        """So many training steps have been spent, and so long on compiling and capturing."""

    def on_log(self, line: dict[str, Any]) -> None:
        """The Method has logged a line."""

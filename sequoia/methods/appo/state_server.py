"""The actor that holds the newest weights. It imports nothing, so that it restarts quickly."""


class StateServer:
    """Keeps one packed state under the learner's version, which never falls."""

    def __init__(self) -> None:
        self._version, self._state = -1, b""

    def push(self, version: int, state: bytes) -> int:
        """Keep `state` if it is the newest so far, and return the version that is kept."""
        if version > self._version:
            self._version, self._state = version, state
        return self._version

    def pull(self, known_version: int) -> bytes | None:
        """Return the state, unless it is no newer than the one that the caller has."""
        return self._state if self._version > known_version else None

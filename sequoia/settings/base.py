"""The root of the Setting tree."""

from abc import abstractmethod
from typing import ClassVar

from sequoia.core.method import Method
from sequoia.results import Results
from sequoia.settings.assumptions import Assumptions


class Setting:
    """A research question. Each child adds an assumption, so it can run its parents' Methods."""

    assumptions: ClassVar[Assumptions]
    #: The name on the command line. A subclass that sets none goes by its class name.
    name: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "name" not in vars(cls):
            cls.name = cls.__name__

    @abstractmethod
    def apply(self, method: Method) -> Results:
        """Train and test `method`, and return what was measured."""
        raise NotImplementedError

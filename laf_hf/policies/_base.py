"""What a policy decides. Private until the adaptive policies have settled its shape."""

from abc import ABC, abstractmethod
from typing import ClassVar


class Policy(ABC):
    """Chooses READ or WRITE while the source is open. It holds settings only, so sentences can share it."""

    name: ClassVar[str]

    @abstractmethod
    def _wants_source(self, read: int, written: int) -> bool:
        """True to READ, given the units (words or tokens) read and committed so far."""

"""The wait-k policy (Ma et al., 2019)."""

from dataclasses import dataclass
from numbers import Integral

from laf_hf.policies._base import Policy


@dataclass(frozen=True)
class WaitK(Policy):
    """Read k units, then write one and read one in turn (eq. 14)."""

    name = "wait-k"
    k: int

    def __post_init__(self) -> None:
        if isinstance(self.k, bool) or not isinstance(self.k, Integral) or self.k < 1:
            raise ValueError(f"wait_k must be a whole number of at least 1, not {self.k!r}")

    def _wants_source(self, read: int, written: int) -> bool:
        return read < self.k + written

"""The policies that only count units."""

from dataclasses import dataclass

from laf_hf.policies.base import Policy, Progress, check_count


@dataclass(frozen=True)
class WaitK(Policy):
    """Read k units, then write one and read one in turn (eq. 14; Ma et al., 2019)."""

    name = "wait-k"
    needs = ()
    k: int

    def __post_init__(self) -> None:
        check_count("wait_k", self.k)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read < self.k + progress.written


@dataclass(frozen=True)
class Full(Policy):
    """Read the whole sentence before writing."""

    name = "full"
    needs = ()

    def wants_source(self, progress: Progress) -> bool:
        return True

"""The wait-k policy (Ma et al., 2019)."""

from dataclasses import dataclass

from laf_hf.policies.base import Policy, Progress, check_count


@dataclass(frozen=True)
class WaitK(Policy):
    """Read k units, then write one and read one in turn (eq. 14)."""

    name = "wait-k"
    k: int

    def __post_init__(self) -> None:
        check_count("wait_k", self.k)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read < self.k + progress.written

"""AlignAtt (Papi, Turchi and Negri, 2023)."""

from dataclasses import dataclass

from laf_hf.policies.base import Action, Policy, Progress, check_count


@dataclass(frozen=True)
class AlignAtt(Policy):
    """Write a unit unless its attention peaks within the last `threshold` units read."""

    name = "align-att"
    threshold: int = 3

    def __post_init__(self) -> None:
        check_count("the threshold of align-att", self.threshold)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read <= self.threshold

    def decide(self, progress: Progress) -> Action:
        return Action.READ if progress.draft[-1].attended > progress.read - self.threshold else Action.WRITE

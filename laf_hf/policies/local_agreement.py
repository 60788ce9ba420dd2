"""Local agreement (Liu, Spanakis and Niehues, 2020)."""

from dataclasses import dataclass

from laf_hf.policies.base import Action, Policy, Progress, check_count


@dataclass(frozen=True)
class LocalAgreement(Policy):
    """Translate anew after each `threshold` units, and write what two translations in a row agree on."""

    name = "local-agreement"
    threshold: int = 2

    def __post_init__(self) -> None:
        check_count("the threshold of local-agreement", self.threshold)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read % self.threshold != 0

    def decide(self, progress: Progress) -> Action:
        return Action.WRITE if progress.draft[0].repeats else Action.DRAFT

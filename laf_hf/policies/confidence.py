"""Writing when the model is sure enough."""

from dataclasses import dataclass

from laf_hf.policies.base import Action, Policy, Progress, check_count, check_number


@dataclass(frozen=True)
class Confidence(Policy):
    """Write a unit whose probability reaches `threshold`, staying between wait-`min_lag` and wait-`max_lag`."""

    name = "confidence"
    threshold: float = 0.5
    min_lag: int = 1
    max_lag: int = 10

    def __post_init__(self) -> None:
        check_number("the threshold of confidence", self.threshold, most=1)
        check_count("min_lag", self.min_lag)
        check_count("max_lag", self.max_lag, self.min_lag)

    def wants_source(self, progress: Progress) -> bool:
        return progress.read - progress.written < self.min_lag

    def decide(self, progress: Progress) -> Action:
        overdue = progress.read - progress.written >= self.max_lag
        return Action.WRITE if overdue or progress.draft[-1].probability >= self.threshold else Action.READ

"""Confidence, agreement and attention together."""

from dataclasses import dataclass

from laf_hf.policies.base import Action, Policy, Progress, check_number

# Chosen with t5-small on newstest2013: see docs/policies.md.
_WORTH_OF_A_REPEAT = 0.5
_WORTH_OF_AGE = 0.25
_OLDEST = 4
_LONGEST_DRAFT = 3  # units further ahead are seldom the same after the next READ, and cost time


@dataclass(frozen=True)
class Stability(Policy):
    """Write a unit when the evidence that more source will not change it reaches `threshold`.

    The evidence is its probability, a half for each READ that it has outlasted, and a quarter for each unit read
    after the one that it attends to, up to four. Probability alone stalls on a choice between synonyms, which no
    more source will settle. The other two alone make a sure word wait as long as a doubtful one.
    """

    name = "stability"
    threshold: float = 1.6

    def __post_init__(self) -> None:
        check_number("the threshold of stability", self.threshold, most=100)

    def decide(self, progress: Progress) -> Action:
        first, *ahead = progress.draft
        age = min(progress.read - first.attended, _OLDEST)
        evidence = first.probability + _WORTH_OF_A_REPEAT * first.repeats + _WORTH_OF_AGE * age
        if not ahead and evidence >= self.threshold:
            return Action.WRITE
        # Units behind a held one are drafted so that they gather repeats while they wait.
        return Action.DRAFT if len(progress.draft) < _LONGEST_DRAFT else Action.READ

"""Monotonic multi-head attention (Ma et al., 2020) as a policy."""

from dataclasses import dataclass

from laf_hf.policies.base import Policy, check_number


@dataclass(frozen=True)
class MMA(Policy):
    """Write once each head of the model has stopped, which it does where its stop probability reaches `threshold`."""

    name = "mma"
    threshold: float = 0.5

    def __post_init__(self) -> None:
        check_number("the threshold of mma", self.threshold, most=1)

"""Whole-sentence translation as a policy."""

from dataclasses import dataclass

from laf_hf.policies.base import Policy, Progress


@dataclass(frozen=True)
class Full(Policy):
    """Read the whole sentence before writing."""

    name = "full"

    def wants_source(self, progress: Progress) -> bool:
        return True

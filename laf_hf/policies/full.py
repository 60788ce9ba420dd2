"""Whole-sentence translation as a policy."""

from dataclasses import dataclass

from laf_hf.policies._base import Policy


@dataclass(frozen=True)
class Full(Policy):
    """Read the whole sentence before writing."""

    name = "full"

    def _wants_source(self, read: int, written: int) -> bool:
        return True

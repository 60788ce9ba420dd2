"""Policies decide when to READ a source unit and when to WRITE a target unit."""

from laf_hf.policies.full import Full
from laf_hf.policies.wait_k import WaitK

__all__ = ["Full", "WaitK"]

"""Policies decide when to READ a source unit and when to WRITE a target unit."""

from laf_hf.policies.adaptive import MMA, AlignAtt, Confidence, Learned, LocalAgreement, Stability
from laf_hf.policies.base import Action, Policy, Progress, Unit
from laf_hf.policies.fixed import Full, WaitK

__all__ = [
    "MMA",
    "Action",
    "AlignAtt",
    "Confidence",
    "Full",
    "Learned",
    "LocalAgreement",
    "Policy",
    "Progress",
    "Stability",
    "Unit",
    "WaitK",
]

"""Policies decide when to READ a source unit and when to WRITE a target unit."""

from laf_hf.policies.align_att import AlignAtt
from laf_hf.policies.base import Action, Policy, Progress, Unit
from laf_hf.policies.confidence import Confidence
from laf_hf.policies.full import Full
from laf_hf.policies.local_agreement import LocalAgreement
from laf_hf.policies.mma import MMA
from laf_hf.policies.stability import Stability
from laf_hf.policies.wait_k import WaitK

__all__ = [
    "MMA",
    "Action",
    "AlignAtt",
    "Confidence",
    "Full",
    "LocalAgreement",
    "Policy",
    "Progress",
    "Stability",
    "Unit",
    "WaitK",
]

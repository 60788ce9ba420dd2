"""From a caller's `policy=`, `wait_k=` and `threshold=` to a policy object."""

from typing import Any

from laf_hf.configuration_laf import LafConfig
from laf_hf.policies.align_att import AlignAtt
from laf_hf.policies.base import Policy
from laf_hf.policies.confidence import Confidence
from laf_hf.policies.full import Full
from laf_hf.policies.local_agreement import LocalAgreement
from laf_hf.policies.mma import MMA
from laf_hf.policies.stability import Stability
from laf_hf.policies.wait_k import WaitK

ADAPTIVE: dict[str, Any] = {policy.name: policy for policy in (MMA, Confidence, LocalAgreement, AlignAtt, Stability)}
POLICY_NAMES = (WaitK.name, Full.name, *ADAPTIVE)


def select_policy(
    config: LafConfig, policy: str | Policy | None = None, wait_k: int | None = None, threshold: float | None = None
) -> Policy:
    """The policy asked for. `wait_k` alone selects wait-k; what is not given comes from `config`."""
    trained = MMA.name if config.monotonic else Full.name if config.schedule == "full" else WaitK.name
    default = config.policy or trained
    if policy is None:
        policy = default if wait_k is None else WaitK.name
    if not isinstance(policy, Policy) and policy not in POLICY_NAMES:
        raise ValueError(f"policy must be one of {', '.join(POLICY_NAMES)} or a policy object, not {policy!r}")
    if (policy == MMA.name or isinstance(policy, MMA)) and not config.monotonic:
        raise ValueError("the policy mma needs a model that was trained with --policy mma-il or mma-h")
    if wait_k is not None and policy != WaitK.name:
        raise ValueError(f"wait_k does not apply to the policy {policy!r}")
    if isinstance(policy, str) and policy in ADAPTIVE:
        dial = config.threshold if threshold is None and policy == default else threshold
        if isinstance(dial, float) and dial.is_integer():
            dial = int(dial)  # a flag gives 2.0
        return ADAPTIVE[policy]() if dial is None else ADAPTIVE[policy](dial)
    if threshold is not None:
        raise ValueError(f"threshold does not apply to the policy {policy!r}")
    if policy == WaitK.name:
        return WaitK(config.wait_k if wait_k is None else wait_k)
    return policy if isinstance(policy, Policy) else Full()


def stop_threshold(config: LafConfig, policy: Policy) -> float:
    """The probability at which a monotonic head stops. Under another policy it is the model's default."""
    chosen: Any = policy if isinstance(policy, MMA) else select_policy(config, MMA.name)
    return chosen.threshold


def setting_name(policy: Policy) -> str:
    """The policy with its dial, such as `wait-3` or `confidence-0.5`."""
    if isinstance(policy, WaitK):
        return f"wait-{policy.k}"
    threshold = getattr(policy, "threshold", None)
    return policy.name if threshold is None else f"{policy.name}-{threshold:g}"

"""From a caller's `policy=`, `wait_k=` and `threshold=` to a policy object."""

from laf_hf.configuration_laf import LafConfig
from laf_hf.policies._base import Policy
from laf_hf.policies.full import Full
from laf_hf.policies.wait_k import WaitK

POLICY_NAMES = (WaitK.name, Full.name)


def select_policy(
    config: LafConfig, policy: str | Policy | None = None, wait_k: int | None = None, threshold: float | None = None
) -> Policy:
    """The policy asked for. `wait_k` alone selects wait-k; what is not given comes from `config`."""
    if policy is None:
        policy = Full.name if wait_k is None and config.schedule == "full" else WaitK.name
    if not isinstance(policy, Policy) and policy not in POLICY_NAMES:
        raise ValueError(f"policy must be one of {', '.join(POLICY_NAMES)} or a policy object, not {policy!r}")
    if threshold is not None:
        raise ValueError(f"threshold does not apply to the policy {policy!r}")
    if policy == WaitK.name:
        return WaitK(config.wait_k if wait_k is None else wait_k)
    if wait_k is not None:
        raise ValueError(f"wait_k does not apply to the policy {policy!r}")
    return policy if isinstance(policy, Policy) else Full()

"""From a caller's `policy=`, `wait_k=` and `threshold=`, or a user's `module:Class`, to a policy for the model."""

import inspect
import re
from numbers import Integral, Real
from typing import Any

from laf_hf.configuration_laf import MMA_SCHEDULES
from laf_hf.configuration_stock import AnyConfig, StockConfig
from laf_hf.errors import InputError
from laf_hf.policies.base import NEEDS, Policy, stated_needs
from laf_hf.policies.builtin import (
    ITST,
    MMA,
    AlignAtt,
    Confidence,
    Full,
    HoldN,
    Learned,
    LocalAgreement,
    PsFuture,
    Stability,
    WaitK,
)
from laf_hf.user_code import import_class, is_class_name

PolicyChoice = str | Policy | type[Policy] | None

ADAPTIVE: dict[str, Any] = {
    policy.name: policy
    for policy in (MMA, Confidence, LocalAgreement, AlignAtt, Stability, Learned, ITST, HoldN, PsFuture)
}
POLICY_NAMES = (WaitK.name, Full.name, *ADAPTIVE)


def select_policy(
    config: AnyConfig, policy: PolicyChoice = None, wait_k: int | None = None, threshold: float | None = None
) -> Policy:
    """The policy asked for. `wait_k` alone selects wait-k; what is not given comes from `config`.

    A string is only ever looked up among our own names, since it may come from a client or a downloaded config.
    """
    trained = own_policy(config).name if config.monotonic else Full.name if config.schedule == "full" else WaitK.name
    default = config.policy or trained
    if policy is None:
        policy = default if wait_k is None else WaitK.name
    if not (isinstance(policy, Policy) or is_policy_class(policy) or policy in POLICY_NAMES):
        raise InputError(f"policy must be one of {', '.join(POLICY_NAMES)} or a policy object, not {policy!r}")
    if wait_k is not None and policy != WaitK.name:
        raise InputError(f"wait_k does not apply to the policy {policy_name(policy)!r}")
    if threshold is not None and not takes_threshold(policy):
        raise InputError(f"threshold does not apply to the policy {policy_name(policy)!r}")
    if threshold is None and policy == default and takes_threshold(policy):
        threshold = config.threshold
    if policy == WaitK.name:
        chosen: Policy = WaitK(config.wait_k if wait_k is None else wait_k)
    elif isinstance(policy, str):
        chosen = _made(ADAPTIVE.get(policy, Full), threshold)
    else:
        chosen = policy if isinstance(policy, Policy) else _made(policy, threshold)
    _check_needs(config, chosen)
    return chosen


def is_policy_class(candidate: object) -> bool:
    return isinstance(candidate, type) and issubclass(candidate, Policy)


def is_built_in(policy: Policy) -> bool:
    return type(policy) in (WaitK, Full, *ADAPTIVE.values())


def takes_threshold(policy: PolicyChoice) -> bool:
    if isinstance(policy, type):
        return "threshold" in inspect.signature(policy).parameters
    return isinstance(policy, str) and policy in ADAPTIVE


def head_threshold(policy: Policy) -> float | None:
    """That at which the model's attention stops, if the policy leaves it to that when to READ."""
    return policy.threshold if isinstance(policy, MMA | ITST) else None


def own_policy(config: AnyConfig) -> Any:
    """The class that goes with a model whose attention decides when to READ."""
    return ITST if config.schedule == "itst" else MMA


def stop_threshold(config: AnyConfig, asked: float | None = None) -> float:
    """The threshold of that policy. MMA's heads stop at its default under any other."""
    chosen: Any = select_policy(config, own_policy(config).name, threshold=asked)
    return chosen.threshold


def policy_name(policy: PolicyChoice) -> str:
    """A class that has no `name` of its own goes by the class's, so that it is never taken for its parent."""
    if isinstance(policy, str):
        return policy
    kind = policy if isinstance(policy, type) else type(policy)
    return str(getattr(policy, "__dict__", {}).get("name") or vars(kind).get("name") or kind.__name__)


def setting_name(policy: Policy) -> str:
    """The policy with its threshold, such as `wait-3` or `confidence-0.5`. It is safe as a folder's name."""
    name = re.sub(r"[^\w-]", "_", policy_name(policy))
    if isinstance(policy, WaitK):
        return f"{name.removesuffix('-k')}-{policy.k}"
    threshold = threshold_of(policy)
    return name if threshold is None else f"{name}-{threshold:g}"


def threshold_of(policy: Policy) -> float | None:
    """As a plain number, which a NumPy scalar is not."""
    threshold = getattr(policy, "threshold", None)
    if not isinstance(threshold, Real):
        return None
    return int(threshold) if isinstance(threshold, Integral) else float(threshold)


def _made(kind: Any, threshold: float | None) -> Policy:
    if isinstance(threshold, float) and threshold.is_integer():
        threshold = int(threshold)  # a flag gives 2.0
    arguments = {} if threshold is None else {"threshold": threshold}
    try:
        inspect.signature(kind).bind(**arguments)
    except TypeError as error:
        raise InputError(f"the policy {policy_name(kind)!r} cannot be made: {error}") from None
    policy = kind(**arguments)
    if threshold is not None and threshold_of(policy) is None:
        object.__setattr__(policy, "threshold", threshold)  # so that each value gets a name and a log of its own
    return policy


def lacking_signals(config: AnyConfig) -> dict[str, str]:
    """The names in `NEEDS` that the model gives no signal for, each with the end of a refusal."""
    lacking: dict[str, str] = {}
    if not config.gives_attention:
        lacking |= dict.fromkeys(("attended", "attention"), "attention on the source words")
    is_served = isinstance(config, StockConfig) and config.is_served
    if is_served:
        lacking |= dict.fromkeys(("distribution", "similarity"), "the probabilities of all tokens")
        lacking |= {"state": "the decoder's state", "risk": "a risk head"}
    if isinstance(config, StockConfig) and not config.gives_probability:
        lacking["probability"] = "the probability of each word"
    giver = "the model's server" if is_served else "this model"
    return {need: f"needs {signal}, which {giver} does not give" for need, signal in lacking.items()}


def _check_needs(config: AnyConfig, policy: Policy) -> None:
    name = policy_name(policy)
    needs = policy.needs
    if not isinstance(needs, tuple | list | set | frozenset) or not all(need in NEEDS for need in needs):
        raise InputError(f"the policy {name!r} needs {needs!r}, which is no tuple of names from {', '.join(NEEDS)}")
    if isinstance(policy, ITST) and config.schedule != "itst":
        raise InputError("the policy itst needs a model that was trained with --policy itst")
    if isinstance(policy, MMA) and config.schedule not in MMA_SCHEDULES:
        raise InputError("the policy mma needs a model that was trained with --policy mma-il or mma-h")
    for need, refusal in lacking_signals(config).items():
        if need in stated_needs(policy):
            raise InputError(f"the policy {name!r} {refusal}")
    if "risk" in needs and not config.risk_head:
        raise InputError(f"the policy {name!r} needs a model that has been through `laf adapt`")
    if "predicted_length" in needs and not config.length_aware:
        raise InputError(f"the policy {name!r} needs the predicted length, and this model is not length-aware")


def named_policy(name: str) -> str | type[Policy]:
    """One of our names as it is, or the class at `module:Class`, from the working directory or Python's path.

    Only a command's flags and a study's file may name a class.
    """
    if name in POLICY_NAMES:
        return name
    if not is_class_name(name):
        raise InputError(f"a policy is one of {', '.join(POLICY_NAMES)}, or module:Class, not {name!r}")
    return import_class(name, Policy, "policy", "laf_hf.policies.Policy")

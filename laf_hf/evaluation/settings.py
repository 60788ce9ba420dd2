"""From the policies and thresholds that a user lists to the settings at which each model is scored."""

from collections.abc import Sequence

from laf_hf.configuration_stock import AnyConfig
from laf_hf.errors import InputError
from laf_hf.policies.base import Policy
from laf_hf.policies.plugins import named_policy
from laf_hf.policies.selection import PolicyChoice, policy_name, select_policy, setting_name, takes_threshold


def choose_settings(
    configs: Sequence[AnyConfig], names: list[str], lags: list[int], thresholds: list[tuple[str, float]]
) -> list[list[Policy]]:
    """Each model gets the settings that fit it, or else its default. One that fits no model is refused.

    Args:
        names: Our policies' names, or `module:Class`.
        thresholds: Each with its policy's name or an empty one.
    """
    choices = {name: named_policy(name) for name in names}
    adaptive = [name for name, choice in choices.items() if takes_threshold(choice)]
    if len(adaptive) > 1 and not all(name for name, _ in thresholds):
        raise InputError(f"each threshold has its own scale: write --threshold {adaptive[0]}=T {adaptive[1]}=T")
    implied = choices[(adaptive or names)[0]] if names else None
    known = {policy_name(choice): choice for choice in choices.values()}
    asked: list[tuple[PolicyChoice, int | None, float | None]] = [(None, k, None) for k in lags]
    asked += [(known.get(name) or named_policy(name) if name else implied, None, value) for name, value in thresholds]
    asked += [(choice, None, None) for choice in choices.values()]
    settings: list[dict[str, Policy]] = [{} for _ in configs]
    for choice, k, threshold in asked:
        refusals = []
        for config, policies in zip(configs, settings, strict=True):
            if k is None and threshold is None and any(_is_kind(policy, choice) for policy in policies.values()):
                continue
            try:
                policy = select_policy(config, choice, k, threshold)
            except InputError as refusal:
                refusals.append(refusal)
                continue
            if type(policies.setdefault(setting_name(policy), policy)) is not type(policy):
                raise InputError(f"two policies are called {setting_name(policy)}: give one another `name`")
        if len(refusals) == len(configs):
            raise refusals[0]
    return [list(found.values()) or [select_policy(config)] for config, found in zip(configs, settings, strict=True)]


def _is_kind(policy: Policy, choice: PolicyChoice) -> bool:
    return policy_name(policy) == choice or type(policy) is choice

"""From the policies and dials that a user lists to the settings at which each model is scored."""

from collections.abc import Sequence

from laf_hf.configuration_laf import LafConfig
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import ADAPTIVE, select_policy


def choose_settings(
    configs: Sequence[LafConfig], names: list[str], lags: list[int], dials: list[tuple[str, float]]
) -> list[list[Policy]]:
    """Each model gets the settings that fit it, or else its default. One that fits no model is refused.

    Args:
        dials: Thresholds, each with its policy's name or an empty one.
    """
    adaptive = [name for name in dict.fromkeys(names) if name in ADAPTIVE]
    if len(adaptive) > 1 and not all(name for name, _ in dials):
        raise ValueError(f"each policy's dial has its own scale: write --threshold {adaptive[0]}=T {adaptive[1]}=T")
    implied = next(iter(adaptive or names), None)
    asked: list[tuple[str | None, int | None, float | None]] = [(None, k, None) for k in lags]
    asked += [(name or implied, None, value) for name, value in dials]
    asked += [(name, None, None) for name in names]
    settings: list[list[Policy]] = [[] for _ in configs]
    for name, k, threshold in asked:
        refusals = []
        for config, policies in zip(configs, settings, strict=True):
            if k is None and threshold is None and any(policy.name == name for policy in policies):
                continue
            try:
                policies.append(select_policy(config, name, k, threshold))
            except ValueError as refusal:
                refusals.append(refusal)
        if len(refusals) == len(configs):
            raise refusals[0]
    return [
        list(dict.fromkeys(policies)) or [select_policy(config)]
        for config, policies in zip(configs, settings, strict=True)
    ]

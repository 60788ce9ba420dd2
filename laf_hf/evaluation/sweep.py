"""Scoring a model under several policies, and the files that record it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from laf_hf.evaluation.scores import score
from laf_hf.policies import WaitK
from laf_hf.policies._base import Policy
from laf_hf.translator import Translation, Translator


def setting_name(policy: str, wait_k: int | None) -> str:
    return policy if wait_k is None else f"wait-{wait_k}"


def sweep(
    translator: Translator, sources: Sequence[str], references: Sequence[str], policies: Sequence[Policy], folder: Path
) -> list[dict[str, Any]]:
    """Write `<setting>/instances.log` for each policy, and `scores.json`. Returns the rows of the latter."""
    rows = []
    for policy in policies:
        wait_k = policy.k if isinstance(policy, WaitK) else None
        name = setting_name(policy.name, wait_k)
        (folder / name).mkdir(parents=True, exist_ok=True)
        translations = []
        with open(folder / name / "instances.log", "w", encoding="utf-8", buffering=1) as log:
            results = tqdm(translator._translations(sources, policy), name, total=len(sources), unit="line")
            for index, translation in enumerate(results):
                translations.append(translation)
                log.write(json.dumps(_instance(index, translation, references[index])) + "\n")
        setting = {"policy": policy.name, "wait_k": wait_k, "policy_unit": translator.model.config.unit}
        rows.append(setting | score(translations, references))
        (folder / "scores.json").write_text(json.dumps(rows, indent=2) + "\n", encoding="utf-8")
    return rows


def _instance(index: int, translation: Translation, reference: str) -> dict[str, Any]:
    """A line in SimulEval's format, where `elapsed` is all zeros for text."""
    return {
        "index": index,
        "prediction": translation.text,
        "delays": translation.delays,
        "elapsed": [0] * len(translation.delays),
        "prediction_length": len(translation.delays),
        "reference": reference,
        "source": translation.source,
        "source_length": len(translation.source.split()),
        "finish_reason": translation.finish_reason,
    }

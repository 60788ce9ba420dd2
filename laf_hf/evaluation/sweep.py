"""Scoring a model under several policies, and the files that record it."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tqdm import tqdm

from laf_hf.evaluation.scores import score
from laf_hf.policies import WaitK
from laf_hf.policies.base import Policy
from laf_hf.policies.selection import setting_name
from laf_hf.translator import Translation, Translator


def sweep(
    translator: Translator,
    sources: Sequence[str],
    references: Sequence[str],
    policies: Sequence[Policy],
    folder: Path,
    num_beams: int = 1,
) -> list[dict[str, Any]]:
    """Write `<setting>/instances.log` for each policy, and `scores.json`. Returns the rows of the latter."""
    rows = []
    for policy in policies:
        name = setting_name(policy)
        (folder / name).mkdir(parents=True, exist_ok=True)
        translations = []
        with open(folder / name / "instances.log", "w", encoding="utf-8", buffering=1) as log:
            results = tqdm(translator._translations(sources, policy, num_beams), name, total=len(sources), unit="line")
            for index, translation in enumerate(results):
                translations.append(translation)
                log.write(json.dumps(_instance(index, translation, references[index])) + "\n")
        setting = {
            "setting": name,
            "policy": policy.name,
            "wait_k": policy.k if isinstance(policy, WaitK) else None,
            "threshold": getattr(policy, "threshold", None),
            "num_beams": num_beams,
            "policy_unit": translator.model.config.unit,
        }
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

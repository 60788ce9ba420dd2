"""What a run tells the model card."""

from pathlib import Path
from typing import Any

from datasets import Dataset
from tqdm import tqdm

from laf_hf.evaluation.scores import headline_scores
from laf_hf.policies import MMA, Full, WaitK
from laf_hf.policies.selection import select_policy, setting_name
from laf_hf.train.arguments import Arguments
from laf_hf.translator import Translator

_CURVE_PAIRS = 200
_CURVE_LAGS = (1, 3, 5, 7)
_CURVE_THRESHOLDS = (0.3, 0.5, 0.7)


def run_facts(arguments: Arguments, inherited: dict[str, Any]) -> dict[str, Any]:
    """The card of a run that starts from a model with the card `inherited`. Its scores no longer hold."""
    data, options = arguments.data, arguments.model
    card = {name: value for name, value in inherited.items() if name in ("base_model", "license")}
    card["data"] = _names(data.train_source, data.train_target, data.train_file, dataset=data.dataset_name)
    return card | ({"license": options.license} if options.license else {})


def measured_curve(translator: Translator, pairs: Dataset, arguments: Arguments) -> dict[str, Any]:
    """Quality against lag, on an even sample of the validation pairs."""
    data, config = arguments.data, translator.config
    sample = pairs.shard(-(-len(pairs) // _CURVE_PAIRS), 0, contiguous=False, keep_in_memory=True)[:]
    settings = map(MMA, _CURVE_THRESHOLDS) if config.monotonic else map(WaitK, _CURVE_LAGS)
    policies = dict.fromkeys([*settings, select_policy(config), Full()])
    rows = []
    for policy in tqdm(policies, "Measuring the card's curve", disable=arguments.training.disable_tqdm, leave=False):
        translations = translator.translate(sample["source"], policy=policy)
        scores = headline_scores(translations, sample["target"], translator)
        rows.append({"setting": setting_name(policy)} | {name: round(value, 2) for name, value in scores.items()})
    names = _names(data.valid_source, data.valid_file) or _names(dataset=data.dataset_name)
    return {"curve": rows, "curve_data": f"{len(sample['source'])} validation pairs from {', '.join(names)}"}


def _names(*groups: list[str] | None, dataset: str | None = None) -> list[str]:
    """File names without their folders, which are no business of the card's readers."""
    names = [Path(path).name for paths in groups for path in paths or []]
    if dataset:
        names.append(Path(dataset).resolve().name if Path(dataset).exists() else dataset)
    return list(dict.fromkeys(names))

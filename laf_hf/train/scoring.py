"""What a run measures once it has its model: the validation and test scores, and the curve on the card."""

from pathlib import Path
from typing import Any

from datasets import Dataset
from tqdm import tqdm
from transformers import ForcedEOSTokenLogitsProcessor, GenerationConfig

from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding.generation import logits_processors, merge_options
from laf_hf.decoding.sentence import check_beams
from laf_hf.errors import InputError, at_place
from laf_hf.evaluation.scores import headline_scores
from laf_hf.loading.checkpoints import Checkpoint
from laf_hf.loading.location import Location
from laf_hf.outputs import write_whole
from laf_hf.policies import Full, WaitK
from laf_hf.policies.selection import own_policy, select_policy, setting_name
from laf_hf.text.words import native_codec
from laf_hf.train.arguments import Arguments
from laf_hf.train.examples import even_sample
from laf_hf.train.trainer import LafTrainer
from laf_hf.translator import Translator

_CURVE_PAIRS = 200
_CURVE_LAGS = (1, 3, 5, 7)
_CURVE_THRESHOLDS = (0.3, 0.5, 0.7)


def check_held_out(arguments: Arguments, valid: Dataset | None, test: Dataset | None, start: Checkpoint) -> None:
    """Find out now, and not after the training, if validation or prediction cannot be done."""
    training = arguments.training
    asked = {name for name in ("do_eval", "eval_steps", "eval_on_start") if getattr(training, name)} & arguments.given
    by_strategy = "eval_strategy" in arguments.given and training.eval_strategy != "no"
    is_all = not (training.do_train or training.do_predict)
    if valid is None and (asked or by_strategy or is_all or training.load_best_model_at_end):
        raise InputError("validation needs data: give --valid-source and --valid-target, or --valid-file")
    if test is None and training.do_predict:
        raise InputError("--do-predict needs data: give --test-source and --test-target, or --test-file")
    codec = native_codec(start[1], start[0].config)
    for name, pairs in (("validation", valid), ("test", test)):
        for number, source in enumerate(pairs["source"] if pairs else (), start=1):
            with at_place(f"{name} pair {number}"):
                codec.read(source)


def decoding_options(arguments: Arguments, config: LafConfig) -> dict[str, Any]:
    """The trainer's `decoding`. The flags beat a generation config."""
    run = arguments.run
    given = None
    if (name := run.generation_config) is not None:
        where = (Path(name).parent, Path(name).name) if Path(name).is_file() else (name,)
        given = GenerationConfig.from_pretrained(*where, **Location(where[0]).fetching)
    beams = run.num_beams or run.generation_num_beams
    length = run.generation_max_length or run.val_max_target_length or arguments.data.max_target_length
    with at_place("--generation-config"):
        options = merge_options(config, GenerationConfig(), given, num_beams=beams, max_length=length)
    check_beams(beams := options["num_beams"] or 1)
    processors = list(logits_processors(options))
    if length := options["max_length"] if options["max_new_tokens"] is None else options["max_new_tokens"] + 1:
        processors.append(ForcedEOSTokenLogitsProcessor(length, config.eos_token_id))
    return {"num_beams": beams, "logits_processor": processors}


def save_scores(trainer: LafTrainer, valid: Dataset | None, test: Dataset | None) -> None:
    """In the files that Transformers' script writes."""
    if valid is not None:
        _save(trainer, "eval", trainer.evaluate(), len(valid))
    if test is not None:
        metrics, texts = trainer.translated(test, "predict")
        _save(trainer, "predict", metrics, len(test))
        if trainer.is_world_process_zero():
            path = Path(str(trainer.args.output_dir), "generated_predictions.txt")
            write_whole(path, "".join(text + "\n" for text in texts))


def _save(trainer: LafTrainer, split: str, metrics: dict[str, Any], samples: int) -> None:
    metrics = metrics | {f"{split}_samples": samples, f"{split}_setting": trainer.setting}
    trainer.log_metrics(split, metrics)
    trainer.save_metrics(split, metrics)


def measured_curve(translator: Translator, pairs: Dataset, names: list[str], is_quiet: bool) -> dict[str, Any]:
    """For the card: the model's own quality against lag, as in validation, on an even sample of those pairs."""
    config = translator.config
    sample = even_sample(pairs, _CURVE_PAIRS)[:]
    settings = map(own_policy(config), _CURVE_THRESHOLDS) if config.monotonic else map(WaitK, _CURVE_LAGS)
    policies = dict.fromkeys([*settings, select_policy(config), Full()])
    rows = []
    for policy in tqdm(policies, "Measuring the card's curve", disable=is_quiet, leave=False):
        translations = translator.translate(sample["source"], policy=policy, repair=False, guards=False)
        scores = headline_scores(translations, sample["target"], translator)
        rows.append({"setting": setting_name(policy)} | {name: round(value, 2) for name, value in scores.items()})
    size = len(sample["source"])
    share = str(size) if size == len(pairs) else f"{size} of the {len(pairs)}"
    return {"curve": rows, "curve_data": f"{share} validation pairs from {', '.join(names)}, without repair and guards"}

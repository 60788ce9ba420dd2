"""The settings of a training run. Flags beat the YAML recipe, which beats the defaults of the size."""

import argparse
import difflib
import json
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn

import torch
import yaml
from transformers import HfArgumentParser, TrainingArguments
from transformers.utils import is_torch_bf16_gpu_available

from laf_hf.configuration_laf import ENCODERS, SCHEDULES, SIZES, UNITS
from laf_hf.errors import InputError, at_place
from laf_hf.text.files import read_text
from laf_hf.text.tokenizer import MIN_VOCAB_SIZE

_DETACHED: dict[str, Any] = {
    "gated_future": False,
    "detach_length_head": True,
    "train_on_predicted_length": False,
    "length_loss_per_sentence": False,
    "fixed_future": 0,
}
LAF_FORMS = {
    "gated": _DETACHED | {"gated_future": True, "train_on_predicted_length": True},
    "detached": _DETACHED,
    "paper": _DETACHED | {"detach_length_head": False},
    "per-sentence": _DETACHED | {"detach_length_head": False, "length_loss_per_sentence": True},
    "fixed": _DETACHED | {"length_aware": False, "fixed_future": 4},
}

# What Transformers' own run_translation.py calls some of our flags.
_ALIASES = {
    "model_name_or_path": "model",
    "tokenizer_name": "tokenizer",
    "dataset_config_name": "dataset_config",
    "validation_file": "valid_file",
}


def _alias(name: str) -> list[str]:
    return [f"--{name}", f"--{name.replace('_', '-')}"]


def _option(text: str, default: Any = None, **more: Any) -> Any:
    return field(default=default, metadata={"help": text, **more})


@dataclass
class DataArguments:
    train_source: list[str] | None = _option("Source text files, a sentence a line.")
    train_target: list[str] | None = _option("The target file of each source file.")
    train_file: list[str] | None = _option("Tables of pairs: .tsv, .csv, .jsonl or .parquet.")
    valid_source: list[str] | None = _option("Source text files for validation.")
    valid_target: list[str] | None = _option("The target file of each of those.")
    valid_file: list[str] | None = _option("Tables of pairs for validation.", aliases=_alias("validation_file"))
    test_source: list[str] | None = _option("Source text files for --do-predict.")
    test_target: list[str] | None = _option("The target file of each of those.")
    test_file: list[str] | None = _option("Tables of pairs for --do-predict.")
    dataset_name: str | None = _option("A Hub data set, or a folder of data files or of `save_to_disk`.")
    dataset_config: str | None = _option("Its configuration, such as de-en.", aliases=_alias("dataset_config_name"))
    streaming: bool = _option("Fetch only as much of that data set as the run can use.", False)
    source_lang: str | None = _option("The source language. It also names the source column of a table.")
    target_lang: str | None = _option("The target language, likewise.")
    recogniser_share: float = _option("Add this share of the pairs again, with lower-cased unpunctuated sources.", 0.0)
    max_train_samples: int | None = _option("Use only so many of the first training pairs.")
    max_eval_samples: int | None = _option("The same for validation.")
    max_predict_samples: int | None = _option("The same for --do-predict.")
    max_target_length: int | None = _option("Cut training targets to this many tokens.")
    preprocessing_num_workers: int | None = _option("Tokenise in this many processes.")
    overwrite_cache: bool = _option("Read and tokenise the data again.", False)
    cache_dir: str | None = _option("Where to keep models and data sets.")
    token: str | None = _option("The token for private models and data sets.")
    pad_to_max_length: bool = _option("Has no effect, since the model does not compute on padding.", False)
    ignore_pad_token_for_loss: bool = _option("Must be true.", True)


@dataclass
class ModelArguments:
    """Each setting that is not None overrides the size's, or the starting model's."""

    size: str = _option("The model's shape and the run's defaults.", "tiny", choices=tuple(SIZES))
    model: str | None = _option(
        "Fine-tune this laf-hf model or pretrained translator: a folder or a Hub id.",
        aliases=_alias("model_name_or_path"),
    )
    model_revision: str | None = _option("Its branch, tag or commit.")
    config_name: str | None = _option("Where its config is, if not beside its weights.")
    source_prefix: str | None = _option("Its task text, in place of the one for the language pair.")
    forced_bos_token: str | None = _option("The token that starts its targets, in place of the target language's.")
    trust_remote_code: bool = _option("Let its tokenizer run the repository's own code.", False)
    use_fast_tokenizer: bool = _option("Has no effect, as in Transformers 5.", True)
    model_class: str | None = _option("Train your own subclass of the model, named as module:Class.")
    lora_rank: int | None = _option("Fine-tune with LoRA of this rank, such as 16, and merge it into the saved model.")
    license: str | None = _option("The licence that the model card states (default: the base model's).")
    tokenizer: str | None = _option(
        "Use this model's tokenizer, in place of a new one or that of --model.", aliases=_alias("tokenizer_name")
    )
    vocab_size: int | None = _option("The most tokens in a trained tokenizer.")
    min_word_count: int | None = _option("In place of BPE, a token for each word seen this often, and <unk>.")
    policy: str | None = _option(
        "The training schedule (default: wait-k, or multipath for a pretrained translator).", choices=SCHEDULES
    )
    encoder: str | None = _option("By default causal, or bidirectional for a pretrained translator.", choices=ENCODERS)
    wait_k: int | None = _option("The k of wait-k training, of validation, and of decoding by default (default: 3).")
    unit: str | None = _option("What k counts (default: word).", choices=UNITS)
    length_aware: bool | None = _option("false trains the plain baseline.")
    laf_form: str | None = _option(
        "The form of LAF. A new model's is gated, or detached with one of the next two flags.", choices=tuple(LAF_FORMS)
    )
    detach_length_head: bool | None = _option("false lets the length loss train the encoder, as in the paper.")
    train_on_predicted_length: bool | None = _option("true fills to the predicted length in training too.")
    fixed_future: int | None = _option("The number of future positions in the form `fixed` (default: 4).")
    length_loss_weight: float | None = _option("The weight of the length loss (default: 1).")
    latency_weight: float | None = _option("MMA: the weight of the latency loss. Higher writes sooner (default: 0.1).")
    variance_weight: float | None = _option("MMA: the weight of the loss that keeps heads together (default: 0).")
    stop_noise: float | None = _option("MMA: the deviation of the noise on the stop energies (default: 2).")
    stop_bias: float | None = _option("MMA: the first bias of the stop energies (default: -2).")
    max_source_length: int | None = _option("The most tokens in a sentence (default: 256). With --model, cuts.")
    dropout: float | None = _option("Dropout on embeddings and on each block's output.")
    d_model: int | None = _option("The model's width.")
    ffn_dim: int | None = _option("The width of the feed-forward blocks.")
    attention_heads: int | None = _option("Heads in each attention.")
    encoder_layers: int | None = _option("Layers in the encoder.")
    decoder_layers: int | None = _option("Layers in the decoder.")


@dataclass
class RunArguments:
    batch_tokens: int | None = _option("Tokens in a batch on each device, padding included, on its longer side.")
    muon: bool = _option("Train the layers' matrices with Muon. It is the default for a new tiny model.", False)
    latency_warmup_steps: float = _option("The steps, or share of them, of MMA's warm-up or ITST's decay.", 0.4)
    average_last: int = _option("Make the final model the mean of this many last checkpoints.", 1)
    overwrite_output_dir: bool = _option("Replace a model and checkpoints that are already in the folder.", False)
    num_beams: int | None = _option("In validation and prediction, the beams for what follows the source's end.")
    generation_num_beams: int | None = _option("The same, if --num-beams is not given.")
    generation_max_length: int | None = _option("The most tokens of a translation there.")
    val_max_target_length: int | None = _option("The same, if that is not given (default: --max-target-length).")
    generation_config: str | None = _option("A folder, Hub id or file with a generation config for both.")
    predict_with_generate: bool = _option("Has no effect: validation and prediction always translate.", False)
    sortish_sampler: bool = _option("Put sentences of like length into a batch, as --batch-tokens always does.", False)


@dataclass
class Arguments:
    data: DataArguments
    model: ModelArguments
    run: RunArguments
    training: TrainingArguments
    given: frozenset[str]  # the names that the user set

    @property
    def cuts(self) -> tuple[int | None, int | None]:
        """The tokens to which a training source and target are cut. A new model drops longer sources instead."""
        return self.model.max_source_length if self.model.model else None, self.data.max_target_length


_SHARED_DEFAULTS: dict[str, Any] = {
    "adam_beta2": 0.98,
    "label_smoothing_factor": 0.1,
    "weight_decay": 1e-4,
    "logging_steps": 50,
    "save_steps": 1000,
    "eval_steps": 1000,
    "ddp_find_unused_parameters": False,
    "ddp_broadcast_buffers": False,
    "hub_strategy": "end",
}
# The paper's optimiser. Warm-up is a share of the run, so that short runs work; at full length it is 4,000 steps.
_PAPER = {"learning_rate": 5e-4, "lr_scheduler_type": "inverse_sqrt", "batch_tokens": 4096, "average_last": 5}
_WMT = _PAPER | {"vocab_size": 32000, "gradient_accumulation_steps": 8, "max_steps": 100_000, "warmup_steps": 0.04}
SIZE_DEFAULTS: dict[str, dict[str, Any]] = {
    "tiny": {"vocab_size": 4000, "learning_rate": 4e-3, "warmup_steps": 0.15, "batch_tokens": 1600, "max_steps": 4000},
    "small": _PAPER
    | {"vocab_size": 16000, "gradient_accumulation_steps": 4, "max_steps": 50_000, "warmup_steps": 0.08},
    "base": _WMT,
    "big": _WMT,
}
_FINE_TUNING: dict[str, Any] = {
    "learning_rate": 3e-4,
    "max_steps": 1000,
    "label_smoothing_factor": 0.0,  # 0 keeps the model's own
}
_MUON: dict[str, Any] = {"muon": True, "learning_rate": 6e-3, "weight_decay": 0.05}
_NOT_WITH_MUON = ("optim", "optim_args", "lora_rank", "fsdp", "deepspeed")
_LORA: dict[str, Any] = {"learning_rate": 5e-4, "average_last": 1}
_GROUPS: Any = (DataArguments, ModelArguments, RunArguments, TrainingArguments)


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(message)


def parse_arguments(argv: list[str]) -> Arguments:
    """Read `[RECIPE.yaml] [flags]`."""
    settings = {}
    if argv and not argv[0].startswith("-"):
        recipe, *argv = argv
        settings = read_recipe(Path(recipe))
    return complete_arguments(settings | parse_flags(argv))


def read_recipe(path: Path) -> dict[str, Any]:
    with at_place(f"in the recipe {path}"):
        return parse_recipe(read_yaml(path))


def parse_recipe(entries: Any) -> dict[str, Any]:
    """Only the settings that a recipe's entries name."""
    names = [item.name for group in _GROUPS for item in fields(group)]
    return parse_flags(list(_as_flags(checked_keys(entries, [*names, *_ALIASES]))))


def complete_arguments(settings: dict[str, Any]) -> Arguments:
    if "output_dir" not in settings:
        raise InputError("--output-dir is required")
    given = frozenset(settings)
    settings = _defaults(settings) | settings
    _check(settings)
    try:
        groups = [
            group(**{item.name: settings[item.name] for item in fields(group) if item.name in settings})
            for group in _GROUPS
        ]
    except ValueError as error:  # `TrainingArguments` checks its own flags
        raise InputError(str(error)) from error
    return Arguments(*groups, given=given)  # type: ignore[misc]


def parse_flags(argv: list[str]) -> dict[str, Any]:
    """Only the settings that `argv` names."""
    parser = _Parser(
        _GROUPS,
        prog="laf train",
        usage="laf train [RECIPE.yaml] [flags]",
        description="Train a simultaneous translation model. A recipe holds the same settings as the flags.",
        allow_abbrev=False,
        formatter_class=argparse.HelpFormatter,
    )
    unset = object()
    blank = {item.name: unset for group in _GROUPS for item in fields(group)}
    parsed = parser.parse_args(argv, argparse.Namespace(**blank))
    return {name: value for name, value in vars(parsed).items() if value is not unset}


def _defaults(settings: dict[str, Any]) -> dict[str, Any]:
    defaults = _SHARED_DEFAULTS | SIZE_DEFAULTS[settings.get("size", "tiny")]
    if "model" in settings:
        defaults |= _FINE_TUNING | (_LORA if "lora_rank" in settings else {})
    elif settings.get("size", "tiny") == "tiny" and takes_muon(settings):
        defaults |= _MUON
    if "num_train_epochs" in settings:
        del defaults["max_steps"]
    if "per_device_train_batch_size" in settings:
        del defaults["batch_tokens"]
    if settings.get("save_strategy") == "no":
        defaults["average_last"] = 1
    if settings.get("sortish_sampler") and "per_device_train_batch_size" in settings:
        defaults["train_sampling_strategy"] = "group_by_length"
    # With no stage named, a run trains and validates. Otherwise it does what is named, as in Transformers' script.
    names_stages = any(settings.get(stage) for stage in ("do_train", "do_eval", "do_predict"))
    asks_to_validate = settings.keys() & {"eval_steps", "eval_on_start", "load_best_model_at_end"}
    defaults |= {"do_train": not names_stages, "do_eval": not names_stages or bool(asks_to_validate)}
    if settings.keys() & {"valid_source", "valid_file", "dataset_name"} and (defaults | settings)["do_eval"]:
        defaults["eval_strategy"] = "steps"
    defaults["save_total_limit"] = max(2, (defaults | settings).get("average_last", 1))
    # Without use_cpu, accelerate would not join several CPU processes.
    on_cpu = settings.get("use_cpu", not torch.accelerator.is_available())
    defaults |= {"use_cpu": on_cpu, "dataloader_pin_memory": not on_cpu}
    defaults["bf16"] = not on_cpu and not settings.get("fp16") and _has_fast_bf16()
    return defaults


def takes_muon(settings: dict[str, Any]) -> bool:
    """The larger sizes keep the paper's optimiser, and a given model was most likely trained with that too."""
    is_default = settings.get("size", "tiny") == "tiny" and not settings.keys() & {"model", *_NOT_WITH_MUON}
    return settings.get("muon", is_default)


def _has_fast_bf16() -> bool:
    """A T4 or a V100 only emulates it."""
    if torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return is_torch_bf16_gpu_available()


def _check(settings: dict[str, Any]) -> None:
    least = {"vocab_size": MIN_VOCAB_SIZE, "learning_rate": 0, "latency_warmup_steps": 0}
    least |= dict.fromkeys(("batch_tokens", "gradient_accumulation_steps", "per_device_train_batch_size"), 1)
    least |= dict.fromkeys(("average_last", "wait_k", "min_word_count", "lora_rank"), 1)
    least |= dict.fromkeys(("max_train_samples", "max_eval_samples", "max_predict_samples"), 1)
    least |= dict.fromkeys(("preprocessing_num_workers", "num_beams", "generation_num_beams"), 1)
    least |= dict.fromkeys(("max_target_length", "val_max_target_length", "generation_max_length"), 2)
    for name, bound in least.items():
        if not settings.get(name, bound) >= bound:
            raise InputError(f"{flag(name)} must be at least {bound}, not {settings[name]}")
    if settings.get("max_steps") == 0 or settings.get("num_train_epochs", 1) <= 0:
        raise InputError("--max-steps and --num-train-epochs must be above 0")
    if not 0 <= settings.get("recogniser_share", 0) <= 1:
        raise InputError(f"--recogniser-share must be from 0 to 1, not {settings['recogniser_share']}")
    if not settings.get("ignore_pad_token_for_loss", True):
        raise InputError("--ignore-pad-token-for-loss must be true: a model that is trained on padding would write it")
    if not any(settings.get(stage) for stage in ("do_train", "do_eval", "do_predict")):
        raise InputError("there is nothing to do: pass --do-train, --do-eval or --do-predict")
    if "model" not in settings:
        if not settings["do_train"]:
            raise InputError("without --do-train, there must be a --model to score")
        for name in ("lora_rank", "model_revision", "config_name", "source_prefix", "forced_bos_token"):
            if name in settings:
                raise InputError(f"{flag(name)} needs a --model to fine-tune")
    if "lora_rank" in settings:
        for name in ("model_class", "config_name", "tokenizer"):
            if name in settings:
                raise InputError(f"--lora-rank cannot be combined with {flag(name)}, which its adapters would not keep")
        if settings["average_last"] > 1 or settings["hub_strategy"] != "end":
            raise InputError("LoRA's checkpoints hold adapters only: use --average-last 1 and --hub-strategy end")
    if settings.get("muon") and (clashes := [name for name in _NOT_WITH_MUON if name in settings]):
        raise InputError(f"--muon cannot be combined with {flag(clashes[0])}")
    if "batch_tokens" in settings:
        for name in ("per_device_train_batch_size", "train_sampling_strategy", "auto_find_batch_size"):
            if name in settings:
                raise InputError(f"{flag(name)} is for batches counted in sentences, not with --batch-tokens")
    if (average := settings.get("average_last", 1)) > 1:
        if 0 < settings["save_total_limit"] < average or settings.get("save_strategy") == "no":
            raise InputError(f"--average-last {average} needs that many checkpoints to be saved and kept")
        if settings.get("load_best_model_at_end"):
            raise InputError("--load-best-model-at-end needs --average-last 1")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, of which YAML would silently keep the last."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        keys = [str(key.value).replace("-", "_") for key, _ in node.value]
        if repeated := [key for key in keys if keys.count(key) > 1]:
            raise InputError(f"the key {repeated[0]!r} stands twice")
        return node


def read_yaml(path: Path) -> Any:
    text = read_text(path)
    try:
        # JSON is YAML but for its tabs, which cannot stand inside its strings.
        return yaml.load(text.expandtabs() if path.suffix.lower() == ".json" else text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(f"not valid YAML: {error}") from None


def checked_keys(entries: Any, names: Collection[str]) -> dict[str, Any]:
    """The entries that have a value, under `names`, where a hyphen may stand for an underscore."""
    if not isinstance(entries, dict):
        raise InputError("expected lines of the form `name: value`")
    for key in entries:
        if (name := str(key).replace("-", "_")) not in names:
            close = difflib.get_close_matches(name.lower(), names, n=1)
            raise InputError(f"unknown key {key!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
    return {key.replace("-", "_"): value for key, value in entries.items() if value is not None}


def _as_flags(settings: dict[str, Any]) -> Iterator[str]:
    """A recipe as flags, so that both get the same conversions and checks."""
    for name, value in settings.items():
        if isinstance(value, list):
            yield from (f"--{name}", *map(str, value)) if value else ()
        elif value is False and name.endswith(("_strategy", "_lang")):
            yield f"--{name}=no"  # YAML reads a bare `no` as false
        else:
            yield f"--{name}={json.dumps(value) if isinstance(value, dict) else value}"

"""The model and tokenizer that a run starts from: new, resumed, or given and changed for a fine-tune."""

import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset, are_progress_bars_disabled

from laf_hf.backends.base import Prompt
from laf_hf.backends.language_tags import language_ids
from laf_hf.configuration_laf import FORMAT_VERSION, MMA_SCHEDULES, MONOTONIC_SCHEDULES, LafConfig
from laf_hf.errors import InputError
from laf_hf.hub.card import origin_of
from laf_hf.loading.checkpoints import (
    Checkpoint,
    ModelClass,
    load_checkpoint,
    load_tokenizer,
    model_type,
    named_model_class,
)
from laf_hf.loading.location import Location
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.text.tokenizer import train_tokenizer
from laf_hf.train.arguments import LAF_FORMS, Arguments, flag
from laf_hf.train.examples import tokenizer_texts

logger = logging.getLogger(__name__)


_SHAPE = ("d_model", "ffn_dim", "attention_heads", "encoder_layers", "decoder_layers")
_SCHEDULES_OF_FLAG: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("latency_weight", "variance_weight", "stop_noise", "stop_bias"), MMA_SCHEDULES),
    "latency_warmup_steps": MONOTONIC_SCHEDULES,
}
_VOCABULARY = {"vocab_size", "min_word_count"}
_LANGUAGES = ("source_lang", "target_lang")
_FLAG_OF_SETTING = {"schedule": "policy", "label_smoothing": "label_smoothing_factor"}
_LORA_TARGETS = r"model\.(en|de)coder\.\d+\.(\w+_attention\.(query|key_value|output)|ffn_(in|linear|out))"
_NEW_PARTS = ("length_head", "future_gate", "stop_query", "stop_key", "stop_bias")


def config_settings(arguments: Arguments) -> dict[str, Any]:
    """The config fields that the run sets. Checked here, before any long work."""
    options = asdict(arguments.model)
    settings = {name: value for name, value in options.items() if name in LafConfig.__dataclass_fields__}
    del settings["vocab_size"]
    settings["schedule"] = settings.pop("policy")
    if arguments.model.model is not None:
        del settings["max_source_length"]  # the weights fix the model's, so the flag only cuts the data
    settings |= {"source_lang": arguments.data.source_lang, "target_lang": arguments.data.target_lang}
    if arguments.model.model is None or "label_smoothing_factor" in arguments.given:
        settings["label_smoothing"] = arguments.training.label_smoothing_factor
    form = LAF_FORMS.get(options["laf_form"] or ("fixed" if settings["fixed_future"] else ""), {})
    settings = form | {name: value for name, value in settings.items() if value is not None}
    LafConfig.from_size(arguments.model.size, **settings)
    named_model_class(arguments.model.model_class)
    return settings


def new_model(arguments: Arguments, settings: dict[str, Any], pairs: Dataset) -> Checkpoint:
    options = arguments.model
    if options.tokenizer is None:
        max_length = LafConfig.from_size(options.size, **settings).max_source_length
        assert options.vocab_size is not None  # each size has a default
        texts = tokenizer_texts(pairs, max_length)
        tokenizer = train_tokenizer(texts, options.vocab_size, not are_progress_bars_disabled(), options.min_word_count)
    elif clashes := sorted(arguments.given & _VOCABULARY):
        raise InputError(f"{flag(clashes[0])} cannot change a given --tokenizer")
    else:
        tokenizer = load_tokenizer(located(arguments, options.tokenizer))
    kind = named_model_class(options.model_class) or LafForSimultaneousTranslation
    config = kind.config_class.from_size(options.size, vocab_size=len(tokenizer), **settings)
    if (config.encoder, config.schedule) == ("bidirectional", "full"):
        config.open_suffix_ids = [config.eos_token_id]  # it will never see a source without one, and would loop on it
    model = kind(config)
    model.mark_words(tokenizer)
    return model, tokenizer


def located(arguments: Arguments, name: str | Path) -> Location:
    """A model, a tokenizer or a config that the flags name, to be fetched as they say."""
    data = arguments.data
    options = arguments.model
    fetching = {"revision": options.model_revision, "token": data.token, "cache_dir": data.cache_dir}
    return Location(name, fetching | {"trust_remote_code": options.trust_remote_code})


def model_as_given(name: str, arguments: Arguments) -> Checkpoint:
    """That of `--model`, with the tokenizer, config, task text and first token that other flags name."""
    options = arguments.model
    data = arguments.data
    location = located(arguments, name)
    names = {"config_from": options.config_name, "tokenizer_from": options.tokenizer}
    parts = {part: located(arguments, other) for part, other in names.items() if other is not None}
    prefix = options.source_prefix
    is_t5 = prefix is not None and model_type(parts.get("config_from", location)) == "t5"
    prompt = Prompt(data.source_lang, data.target_lang, prefix if is_t5 else None)
    model, tokenizer = load_checkpoint(location, prompt, named_model_class(options.model_class), **parts)
    config = model.config
    if options.tokenizer is not None:
        if len(tokenizer) > config.vocab_size - config.unused_tokens and not config.architecture.target_vocab_size:
            model.resize_token_embeddings(len(tokenizer))
        model.mark_words(tokenizer)
    if prefix is not None and not is_t5:
        ids = tokenizer(prefix.strip(), add_special_tokens=False)["input_ids"]
        if config.architecture.family == "t5":
            config.source_prefix_ids = ids
        elif config.source_prefix_ids[-len(ids) :] != ids:  # a language tag stays before it
            config.source_prefix_ids = [*config.source_prefix_ids, *ids]
    if (token := options.forced_bos_token) is not None:
        if token not in (known := tokenizer.get_vocab() | language_ids(tokenizer)):
            raise InputError(f"--forced-bos-token {token} is neither a token nor a language of the model")
        config.target_prefix_ids = [known[token]]
    return model, tokenizer


def given_model(name: str, arguments: Arguments, settings: dict[str, Any]) -> Checkpoint:
    if clashes := sorted(arguments.given & _VOCABULARY):
        raise InputError(f"{flag(clashes[0])} cannot be combined with --model, which has its own")
    model, tokenizer = model_as_given(name, arguments)
    config = model.config
    fixed = (*_SHAPE, *["length_aware"] * config.length_aware)
    _refuse_changes(config, {key: settings[key] for key in fixed if key in settings}, name)
    changes = {key: value for key, value in settings.items() if key not in _LANGUAGES or not getattr(config, key)}
    if config.is_converted and config.schedule == "full":  # a conversion that has not learnt to stream
        changes = {"length_aware": not config.fixed_future, "schedule": "multipath"} | changes
    schedule = settings.get("schedule", config.schedule)
    if schedule in MONOTONIC_SCHEDULES:
        changes = {"encoder": "causal"} | changes
    changes_attention = schedule != config.schedule and (config.monotonic or schedule in MONOTONIC_SCHEDULES)
    if "wait_k" in settings or settings.get("schedule") == "wait-k" or changes_attention:
        changes |= {"policy": None, "threshold": None}
    changes["card"] = config.card | origin_of(name, **located(arguments, name).fetching)
    return with_settings(model, changes, named_model_class(arguments.model.model_class)), tokenizer


def resumed_model(checkpoint: Path, arguments: Arguments, settings: dict[str, Any]) -> Checkpoint:
    prompt = Prompt(arguments.data.source_lang, arguments.data.target_lang)
    model, tokenizer = load_checkpoint(Location(checkpoint), prompt, named_model_class(arguments.model.model_class))
    _refuse_changes(model.config, {key: value for key, value in settings.items() if key not in _LANGUAGES}, checkpoint)
    return model, tokenizer


def check_monotonic_flags(arguments: Arguments, config: LafConfig) -> None:
    for name, schedules in _SCHEDULES_OF_FLAG.items():
        if name in arguments.given and config.schedule not in schedules:
            raise InputError(f"{flag(name)} needs --policy {' or '.join(schedules)}")


def _refuse_changes(config: LafConfig, settings: dict[str, Any], origin: str | Path) -> None:
    for name, value in settings.items():
        if (stored := getattr(config, name)) != value:
            if name == "gated_future":
                raise InputError(f"--laf-form does not fit {origin}, which has {'a' if stored else 'no'} gate")
            if name == "length_loss_per_sentence":
                raise InputError(f"--laf-form does not fit {origin}, which has {name} set to {stored}")
            raise InputError(f"{flag(_FLAG_OF_SETTING.get(name, name))} is {value}, but {origin} has {stored}")


def with_settings(
    model: LafForSimultaneousTranslation, settings: dict[str, Any], kind: ModelClass | None = None
) -> LafForSimultaneousTranslation:
    """A model with `settings` and the same weights. A new gate starts where it leaves the output as it was."""
    old = model.config
    if settings.get("length_aware") and not old.length_aware:
        settings = LAF_FORMS["gated"] | settings
    if not old.gated_future:  # a gate that the model has must go on working as it did
        settings = settings | {"bounded_gates": True, "format_version": FORMAT_VERSION}
    if old.risk_head:  # it was fitted to the weights as they are now
        settings = {"risk_head": False, "pace": 1.0, "policy": None, "threshold": None} | settings
    if settings.get("encoder") == "causal":
        settings = settings | {"future_vectors": 0}
    kind = kind or type(model)
    new = kind(kind.config_class.from_dict(old.to_dict() | settings))
    added, dropped = new.load_state_dict(model.state_dict(), strict=False)
    for label, names in (("New", added), ("Dropped", dropped)):
        if names:
            logger.info("%s tensors: %s", label, ", ".join(names))
    if "model.future_gate.scale" in added:
        network: Any = new.model
        last_norm = network.encoder[-1].ffn_norm if old.architecture.post_norm else network.encoder_norm
        with torch.no_grad():
            if old.attends_to_future:
                network.future_gate.gates.fill_(1)
            else:
                # A sinusoid's mean square is 1/2, so this gives the future positions the size of the encoder's states.
                network.future_gate.scale.copy_(last_norm.weight * 2**0.5)
    return new


def with_lora(model: LafForSimultaneousTranslation, rank: int) -> Any:
    """Freeze all but low-rank updates of the layers' matrices, and the parts of LAF and MMA."""
    try:
        from peft import LoraConfig, get_peft_model
    except ImportError as error:
        raise ImportError("--lora-rank needs peft, which the `lora` extra installs") from error
    present = {name.rpartition(".")[2] for name, _ in model.named_modules()}
    whole = [name for name in _NEW_PARTS if name in present]
    return get_peft_model(
        model, LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=_LORA_TARGETS, modules_to_save=whole)
    )

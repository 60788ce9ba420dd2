"""Which of Transformers' generation options we honour. The rest are refused by name."""

from math import inf
from typing import Any

from transformers import GenerationConfig

from laf_hf.errors import InputError

_SUPPORTED = (
    *("max_new_tokens", "max_length", "num_beams", "repetition_penalty", "no_repeat_ngram_size"),
    *("return_dict_in_generate", "output_scores"),
)
# Values that ask for nothing beyond greedy decoding. Seq2SeqTrainer writes them into a model's generation config.
_NEUTRAL: dict[str, Any] = {
    **dict.fromkeys(("do_sample", "early_stopping", "remove_invalid_values", "synced_gpus"), False),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "output_logits"), False),
    **dict.fromkeys(("num_beam_groups", "num_return_sequences", "temperature", "top_p", "typical_p"), 1),
    **dict.fromkeys(("length_penalty", "encoder_repetition_penalty"), 1),
    **dict.fromkeys(("min_length", "encoder_no_repeat_ngram_size"), 0),
    **dict.fromkeys(("diversity_penalty", "epsilon_cutoff", "eta_cutoff"), 0),
    "top_k": 50,
    "num_assistant_tokens": 20,
    "num_assistant_tokens_schedule": "constant",
    "assistant_confidence_threshold": 0.4,
    "assistant_lookbehind": 10,
    "target_lookbehind": 10,
    "use_cache": True,
}
_TOKEN_IDS = ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id")


def merge_options(model_config: Any, stored: GenerationConfig, given: GenerationConfig | None, **keywords: Any) -> dict:
    """The supported options, from the model's `stored` ones, then `given`, then `keywords`."""
    options: dict[str, Any] = {}
    for layer in (stored.to_dict(), given.to_dict() if given else {}, keywords):
        chosen = {name: value for name, value in layer.items() if value is not None}
        if "max_length" in chosen:
            options.pop("max_new_tokens", None)
        options |= chosen
    for bookkeeping in ("transformers_version", "_from_model_config"):
        options.pop(bookkeeping, None)
    neutral = _NEUTRAL | {name: getattr(model_config, name) for name in _TOKEN_IDS}
    refused = [
        name
        for name, value in options.items()
        if name not in _SUPPORTED and not (isinstance(value, int | float | str) and neutral.get(name) == value)
    ]
    if refused:
        raise InputError(f"generate() decodes under a policy and does not support: {', '.join(refused)}")
    for name, least in (("max_new_tokens", 1), ("max_length", 2), ("no_repeat_ngram_size", 0)):
        if name in options and not (isinstance(options[name], int) and options[name] >= least):
            raise InputError(f"{name} must be a whole number of at least {least}, not {options[name]!r}")
    if not (isinstance(penalty := options.get("repetition_penalty", 1), int | float) and 0 < penalty < inf):
        raise InputError(f"repetition_penalty must be a number above 0, not {penalty!r}")
    return {name: options.get(name) for name in _SUPPORTED}

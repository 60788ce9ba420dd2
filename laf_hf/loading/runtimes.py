"""Which runtime a model gets, and the runtimes and glossaries of several target languages."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from pkgutil import resolve_name
from typing import Any

from transformers import (
    MODEL_FOR_CAUSAL_LM_MAPPING,
    MODEL_FOR_MASKED_LM_MAPPING,
    MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING,
    PreTrainedTokenizerBase,
)

from laf_hf.backends.base import Prompt
from laf_hf.backends.language_tags import with_fixed_language
from laf_hf.backends.native.runtime import NativeRuntime
from laf_hf.backends.runtime import ModelSpec, Runtime, is_peft_model, without_adapters
from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError
from laf_hf.loading.convert import as_native
from laf_hf.text.glossary import Glossary, Terms
from laf_hf.text.languages import choose_language

# The first class whose `accepts` says yes gets the model. The last two take all that are left between them.
RUNTIMES = [
    "laf_hf.backends.native.runtime:NativeRuntime",
    "laf_hf.backends.seq2seq:Seq2SeqRuntime",
    "laf_hf.backends.llm.backend:LLMRuntime",
]


def runtime_class(spec: ModelSpec) -> type[Runtime]:
    """The class that takes such a model, once it has checked the languages and the prompt. That needs no weights."""
    kind = next(kind for kind in map(resolve_name, RUNTIMES) if kind.accepts(spec))
    kind.check(spec)
    return kind


def runtime_for(model: Any, tokenizer: Any, prompt: Prompt) -> Runtime:
    """`model` is ours, a stock one, or a `PeftModel` around either."""
    if not hasattr(model, "config"):
        raise TypeError(f"expected a Transformers model, not {type(model).__name__}; for a name, use from_pretrained")
    if not hasattr(model, "generate"):
        raise InputError(f"a {type(model).__name__} cannot write text: load it with a class that has generate()")
    check_architecture(model.config)
    adapters = getattr(model, "peft_config", {}).values()
    if name := next((adapter.peft_type.value for adapter in adapters if adapter.is_prompt_learning), None):
        raise InputError(f"{name} adapters are not supported: they add positions that a stream's cache cannot follow")
    if not isinstance(tokenizer, PreTrainedTokenizerBase):
        raise TypeError(f"expected a Transformers tokenizer, not {type(tokenizer).__name__}")
    forced_id = model.generation_config.forced_bos_token_id
    has_fixed_adapters = bool(adapters) and not is_peft_model(model)
    spec = with_fixed_language(ModelSpec(model.config, tokenizer, prompt, forced_id, model.dtype, has_fixed_adapters))
    kind = runtime_class(spec)
    return kind(as_native(without_adapters(model), spec) if issubclass(kind, NativeRuntime) else model, spec)


def for_target(runtime: Runtime, target_lang: str, source_lang: str | None = None) -> Runtime:
    """The same weights, told to write another language, or also to read one. Nothing is loaded again."""
    tokenizer = deepcopy(runtime.tokenizer)  # some tokenizers hold the pair
    prompt = Prompt(source_lang or runtime.config.source_lang, target_lang, runtime.spec.prompt.template)
    spec = with_fixed_language(runtime.spec._replace(tokenizer=tokenizer, prompt=prompt))
    if spec.config.model_type == LafConfig.model_type or runtime.config.risk_head:
        known = runtime.config.target_lang or "the one that it was trained on"
        raise InputError(f"target_lang {target_lang!r} is unknown to this model, whose only target is {known}")
    if prompt.template is not None and "{target_language}" not in prompt.template:
        raise InputError(f"to write {target_lang} too, the prompt needs {{target_language}} in it")
    if source_lang and prompt.template is not None and "{source_language}" not in prompt.template:
        raise InputError(f"to read {source_lang} too, the prompt needs {{source_language}} in it")
    return runtime.retargeted(spec)


def check_architecture(config: Any) -> None:
    brings_code = type(config).__module__.startswith("transformers_modules")  # only under trust_remote_code=True
    own_code = getattr(config, "auto_map", {}) if brings_code else {}
    if config.is_encoder_decoder:
        writes = type(config) in MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING or "AutoModelForSeq2SeqLM" in own_code
    elif type(config) in MODEL_FOR_MASKED_LM_MAPPING:
        writes = getattr(config, "is_decoder", False)  # BERT has a causal class too, but was not trained for it
    else:
        writes = type(config) in MODEL_FOR_CAUSAL_LM_MAPPING or "AutoModelForCausalLM" in own_code
    if not writes:
        raise InputError(
            f"the architecture {config.model_type!r} is not supported: "
            "it is neither a decoder-only language model nor a sequence-to-sequence model of text"
        )


def by_target(runtimes: Sequence[Runtime]) -> dict[str, Runtime]:
    sources = {runtime.languages[0] for runtime in runtimes}
    found = {runtime.languages[1]: runtime for runtime in runtimes}
    if len(sources) != 1:
        raise InputError(f"the translators must share one source language, not {', '.join(sorted(sources)) or 'none'}")
    if len(found) < len(runtimes):
        raise InputError("each translator must write another language")
    return found


def glossaries_for(
    runtimes: Mapping[str, Runtime], glossary: Terms, glossaries: Mapping[str, Terms] | None
) -> dict[str, Glossary]:
    """`glossary` is the first target's, and the others take only its names. `glossaries` adds terms by language."""
    first, *others = runtimes
    found = {first: runtimes[first].glossary(glossary)}
    found |= dict.fromkeys(others, found[first].names)
    for code, terms in (glossaries or {}).items():
        code = choose_language("the glossary's language", code, list(runtimes))
        added = runtimes[code].glossary(terms)
        found[code] = found[code].plus(added) if found[code] else added
    return found

"""Loading a checkpoint whole, or not at all. A pretrained translator is converted on the way."""

import re
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import EntryNotFoundError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForSeq2SeqLM, AutoTokenizer, PreTrainedTokenizerBase

from laf_hf.configuration_laf import LafConfig
from laf_hf.convert.conversion import FAMILIES, convert, frame
from laf_hf.hub.card import origin_of
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.segmentation.tagger import TAGGER_NAME, Tagger
from laf_hf.text.languages import choose_language

Checkpoint = tuple[LafForSimultaneousTranslation, PreTrainedTokenizerBase]
_LAYER_TENSOR = re.compile(r"\.(layers|block)\.\d")


def load_checkpoint(
    name: str | Path, revision: str | None = None, source_lang: str | None = None, target_lang: str | None = None
) -> Checkpoint:
    """The model and tokenizer in a folder or under a Hub id, for the given language pair."""
    _check_location(name)
    try:
        model_type = LafConfig.get_config_dict(name, revision=revision)[0].get("model_type")
    except OSError as error:
        raise OSError(f"cannot load '{name}' as a folder or a Hub id: {error}") from error
    if model_type is None:
        raise ValueError(f"'{name}' is not a model: it has no config.json with a model_type")
    _check_architecture(model_type)
    if model_type == LafConfig.model_type:
        model = _load_whole(LafForSimultaneousTranslation, name, revision, use_safetensors=True)
        tokenizer = load_tokenizer(name, revision)
        return adopt(model, tokenizer, source_lang, target_lang), tokenizer
    tokenizer = load_tokenizer(name, revision)
    config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    pair = frame(config, tokenizer, source_lang, target_lang)  # a wrong code is refused before the weights are fetched
    # Many released translators have only a pickle. `weights_only` lets it hold tensors and nothing else.
    options = {"weights_only": True, "trust_remote_code": False, "dtype": torch.float32}
    model = convert(_load_whole(AutoModelForSeq2SeqLM, name, revision, **options), tokenizer, pair)
    model.config.card = origin_of(name, revision)
    return model, tokenizer


def adopt(
    model: Any, tokenizer: Any, source_lang: str | None, target_lang: str | None
) -> LafForSimultaneousTranslation:
    """`model` itself if it is ours and translates this pair, or else its conversion."""
    config = model.config
    _check_architecture(config.model_type)
    if config.model_type in FAMILIES:
        return convert(model, tokenizer, frame(config, tokenizer, source_lang, target_lang))
    for side, asked in (("source_lang", source_lang), ("target_lang", target_lang)):
        if (known := getattr(config, side)) is not None:
            choose_language(side, asked, [known])
    return model


def load_tokenizer(name: str | Path, revision: str | None = None) -> PreTrainedTokenizerBase:
    _check_location(name)
    try:
        return AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False)
    except ImportError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class for a damaged file
        raise ValueError(f"'{name}' holds no readable tokenizer: {str(error)[:200]}") from error


def load_tagger(name: str | Path, revision: str | None = None) -> Tagger | None:
    """The tagger of sentence ends that lies beside a model's weights, if there is one."""
    if Path(name).is_dir():
        return Tagger.load(path) if (path := Path(name, TAGGER_NAME)).exists() else None
    try:
        return Tagger.load(hf_hub_download(str(name), TAGGER_NAME, revision=revision))
    except EntryNotFoundError:
        return None


def _check_location(name: str | Path) -> None:
    """Refuse a local path that is no folder, before Transformers mistakes it for a Hub id."""
    path = Path(name)
    looks_like_hub_id = isinstance(name, str) and len(path.parts) == 2 and name[0] not in "./~"
    if not path.is_dir() and not looks_like_hub_id:
        raise FileNotFoundError(f"there is no folder '{name}' (a Hub id has the form owner/name)")


def _check_architecture(model_type: str) -> None:
    if model_type not in (LafConfig.model_type, *FAMILIES):
        raise ValueError(
            f"the architecture {model_type!r} is not supported: "
            "laf-hf loads its own models, Marian, M2M100, NLLB, mBART-50, T5 and Flan-T5"
        )


def _load_whole(model_class: Any, name: str | Path, revision: str | None, **options: Any) -> Any:
    try:
        model, report = model_class.from_pretrained(
            name, revision=revision, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    except UnpicklingError as error:
        raise ValueError(
            f"the weights of '{name}' are damaged, or are a pickle that holds more than tensors"
        ) from error
    except (SafetensorError, RuntimeError, EOFError) as error:
        raise ValueError(f"the weights of '{name}' are damaged: {error}") from error
    # Transformers only warns, and fills the gaps with random values. Old releases carry harmless extras.
    ours = isinstance(model, LafForSimultaneousTranslation)
    extra = [key for key in report["unexpected_keys"] if ours or _LAYER_TENSOR.search(key)]
    if wrong := [*report["missing_keys"], *extra, *(key for key, *_ in report["mismatched_keys"])]:
        raise ValueError(f"the weights of '{name}' do not fit its config: {', '.join(sorted(wrong)[:3])}")
    return model

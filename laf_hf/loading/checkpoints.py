"""Loading a checkpoint whole, or not at all. A pretrained translator is converted on the way."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from safetensors import SafetensorError
from transformers import (
    CONFIG_MAPPING,
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    PreTrainedTokenizerBase,
)

from laf_hf.backends.base import Prompt
from laf_hf.configuration_laf import LafConfig
from laf_hf.configuration_stock import SETTINGS_NAME, AnyConfig, StockConfig
from laf_hf.hub.card import origin_of
from laf_hf.loading.adapters import base_of, merged, run_config
from laf_hf.loading.kinds import as_native, check_architecture, native_framing, stock_runtime_class
from laf_hf.loading.location import Location
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.nn.risk import RISK_HEAD_NAME, RiskHead
from laf_hf.repair.punctuator import PUNCTUATOR_NAME, Punctuator
from laf_hf.runtime.base import Runtime
from laf_hf.runtime.stock import StockRuntime
from laf_hf.talk.tagger import TAGGER_NAME, Tagger

Checkpoint = tuple[LafForSimultaneousTranslation, PreTrainedTokenizerBase]
_LAYER_TENSOR = re.compile(r"\.(layers|block)\.\d")
_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")


@dataclass(frozen=True)
class Loaded:
    """A model on its device, and what lay beside its weights.

    Args:
        arguments: The keywords of `Translator` that a stock model needs. A laf-hf model has them in its config.
    """

    name: str
    model: Any
    tokenizer: PreTrainedTokenizerBase
    arguments: dict[str, Any]
    saved: StockConfig | None
    origin: dict[str, Any]
    tagger: Tagger | None
    punctuator: Punctuator | None
    risk_head: RiskHead | None
    original: tuple[Any, Prompt]

    def complete(self, runtime: Runtime) -> None:
        runtime.name, runtime.tagger, runtime.punctuator = self.name, self.tagger, self.punctuator
        runtime.original = self.original
        if isinstance(runtime, StockRuntime):
            runtime.config.card = self.origin
            if self.saved is not None:
                runtime.restore(self.saved)
            if self.risk_head is not None:
                runtime.set_risk_head(self.risk_head)


def load_model(location: Location, prompt: Prompt, device: str | None = None, native_for: str = "") -> Loaded:
    """The model or adapter at `location`. All that can be checked is checked before the weights are fetched.

    Args:
        native_for: If set, what it is that needs our own network. A model that cannot run on that is refused.
    """
    location.check()
    dtype, base = _dtype(location.options), base_of(location) or location
    config = _load_config(base)
    is_ours, is_adapter = config.model_type == LafConfig.model_type, base is not location
    check_architecture(config)
    tokenizer = _load_tokenizer(base if is_adapter and not location.file("tokenizer_config.json") else location)
    path = None if is_ours else location.file(SETTINGS_NAME) or (base.file(SETTINGS_NAME) if is_adapter else None)
    saved = StockConfig.load(path) if path else None
    places, risk_head = [location, base] if is_adapter else [location], None
    if saved and saved.risk_head and not (risk_head := _load_beside(places, RISK_HEAD_NAME, RiskHead.load)):
        raise ValueError(f"'{location}' lacks {RISK_HEAD_NAME}, which its {SETTINGS_NAME} asks for")
    prompt = _with_saved(prompt, saved or (run_config(location) if is_adapter else None))
    is_native = _check_prompt(config, tokenizer, prompt, dtype)
    if native_for and not is_native:
        raise ValueError(
            f"{native_for} needs a laf-hf model, or a Marian, M2M100, NLLB, mBART-50 or T5 model that converts to one; "
            f"'{location}' runs through its own class ({config.model_type})"
        )

    # Half precision is slow on most CPUs, and its rounding makes the output depend on how the source arrives.
    on_cpu = device in (None, "cpu") and "device_map" not in location.options
    keeps_dtype = is_ours or not (is_native or on_cpu)
    model = _load_weights(base, config, dtype or ("auto" if keeps_dtype else torch.float32))
    if is_adapter:
        model = merged(model, location, lambda original: as_native(original, tokenizer, prompt))
    # Only now is it known what `dtype="auto"` or a `quantization_config` has made of the weights.
    is_native = is_native and stock_runtime_class(model.config, tokenizer, prompt, model.dtype) is None
    if is_native and not isinstance(model, LafForSimultaneousTranslation):
        model = as_native(model, tokenizer, prompt)
    origin = {} if is_ours else origin_of(location.name, **location.fetching)
    if is_native and not is_ours and not model.config.card:
        model.config.card = origin
    arguments = {"source_lang": prompt.source_lang, "target_lang": prompt.target_lang, "prompt": prompt.template}
    helpers = _load_beside(places, TAGGER_NAME, Tagger.load), _load_beside(places, PUNCTUATOR_NAME, Punctuator.load)
    model = model if device is None else model.to(device)
    arguments = {} if is_native else arguments
    return Loaded(str(location), model, tokenizer, arguments, saved, origin, *helpers, risk_head, (config, prompt))


def load_checkpoint(name: str | Path, source_lang: str | None = None, target_lang: str | None = None) -> Checkpoint:
    """A model to train, on our own network, and its tokenizer."""
    loaded = load_model(Location(name), Prompt(source_lang, target_lang), native_for="training")
    return loaded.model, loaded.tokenizer


def check_serves(location: Location, prompt: Prompt) -> None:
    """Raises `OSError` if the model is out of reach, and `ValueError` if it lacks the pair. It fetches no weights."""
    _check_prompt(_load_config(location), _load_tokenizer(location), prompt)


def load_tokenizer(name: str | Path) -> PreTrainedTokenizerBase:
    Location(name).check()
    return _load_tokenizer(Location(name))


def _with_saved(prompt: Prompt, saved: AnyConfig | None) -> Prompt:
    """What the caller asks for beats what was saved."""
    if saved is None:
        return prompt
    template = getattr(saved, "prompt", None) if prompt.template is None else prompt.template
    return Prompt(prompt.source_lang or saved.source_lang, prompt.target_lang or saved.target_lang, template)


def _check_prompt(config: Any, tokenizer: Any, prompt: Prompt, dtype: Any = None) -> bool:
    """Returns whether the model will run on our own network."""
    if stock := stock_runtime_class(config, tokenizer, prompt, dtype):
        stock.settled(config, tokenizer, prompt)
    else:
        native_framing(config, tokenizer, prompt)
    return stock is None


def _dtype(options: dict[str, Any]) -> Any:
    dtype = options.get("dtype") or options.get("torch_dtype")
    if dtype is not None and str(dtype).removeprefix("torch.") not in _DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    return dtype


def _load_config(location: Location) -> Any:
    try:
        model_type = LafConfig.get_config_dict(location.name, **location.fetching)[0].get("model_type")
    except OSError as error:
        raise OSError(f"cannot load '{location}' as a folder or a Hub id: {error}") from error
    if model_type is None:
        raise ValueError(f"'{location}' is not a model: it has no config.json with a model_type")
    if model_type == LafConfig.model_type:
        return LafConfig.from_pretrained(location.name, **location.fetching)
    if model_type not in CONFIG_MAPPING and not location.options.get("trust_remote_code"):
        raise ValueError(
            f"the architecture {model_type!r} is not supported by this version of Transformers. "
            "A repository's own code runs only with trust_remote_code=True, from Python"
        )
    return AutoConfig.from_pretrained(location.name, **location.reading)


def _load_tokenizer(location: Location) -> PreTrainedTokenizerBase:
    try:
        return AutoTokenizer.from_pretrained(location.name, **location.reading)
    except ImportError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class for a damaged file
        raise ValueError(f"'{location}' holds no readable tokenizer: {str(error)[:200]}") from error


def _load_beside(locations: list[Location], name: str, load: Callable[[Any], Any]) -> Any:
    """The first file of this name that lies beside some weights, if there is one."""
    return next((load(path) for location in locations if (path := location.file(name))), None)


def _load_weights(location: Location, config: Any, dtype: Any) -> Any:
    is_ours = config.model_type == LafConfig.model_type
    options = {name: value for name, value in location.options.items() if value is not None and name != "torch_dtype"}
    options |= {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if is_ours:
        model_class: Any = LafForSimultaneousTranslation
        options = {"use_safetensors": True} | {name: options[name] for name in options.keys() - {"trust_remote_code"}}
    else:
        model_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        # Many released translators have only a pickle. `weights_only` lets it hold tensors and nothing else.
        options = {"weights_only": True} | options | location.reading
        # The Auto classes look for an adapter first, and would do that without `cache_dir` or `local_files_only`.
        options.setdefault("adapter_kwargs", dict(location.fetching))
    try:
        model, report = model_class.from_pretrained(location.name, **options)
    except UnpicklingError as error:
        raise ValueError(
            f"the weights of '{location}' are damaged, or are a pickle that holds more than tensors"
        ) from error
    except (SafetensorError, RuntimeError, EOFError) as error:
        raise ValueError(f"the weights of '{location}' are damaged: {error}") from error
    # Transformers only warns, and fills the gaps with random values. Old releases carry harmless extras.
    extra = [key for key in report["unexpected_keys"] if is_ours or _LAYER_TENSOR.search(key)]
    if wrong := [*report["missing_keys"], *extra, *(key for key, *_ in report["mismatched_keys"])]:
        raise ValueError(f"the weights of '{location}' do not fit its config: {', '.join(sorted(wrong)[:3])}")
    return model

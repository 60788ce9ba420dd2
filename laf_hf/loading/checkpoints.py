"""Loading a checkpoint whole, or not at all. A pretrained translator is converted on the way."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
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
from laf_hf.backends.language_tags import with_fixed_language
from laf_hf.backends.native.runtime import NativeRuntime
from laf_hf.backends.runtime import ModelSpec, Runtime
from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError, at_place
from laf_hf.loading.adapters import base_of, merged, run_config
from laf_hf.loading.convert import as_native
from laf_hf.loading.location import Location
from laf_hf.loading.runtimes import check_architecture, runtime_class
from laf_hf.loading.sidecars import Sidecars, with_saved
from laf_hf.modeling_laf import LafForSimultaneousTranslation
from laf_hf.nn.ops import first_not_finite
from laf_hf.user_code import import_class

logger = logging.getLogger(__name__)

Checkpoint = tuple[LafForSimultaneousTranslation, PreTrainedTokenizerBase]
ModelClass = type[LafForSimultaneousTranslation]
_LAYER_TENSOR = re.compile(r"\.(layers|block)\.\d")
_NO_CONVERSION = "DISABLE_SAFETENSORS_CONVERSION"
_DTYPES = ("auto", "float32", "bfloat16", "float16", "float64")


@dataclass(frozen=True)
class Loaded:
    """A model on its device, and what lay beside its weights."""

    model: Any
    spec: ModelSpec
    sidecars: Sidecars

    @property
    def tokenizer(self) -> PreTrainedTokenizerBase:
        return self.spec.tokenizer

    @property
    def arguments(self) -> dict[str, Any]:
        """The keywords of `Translator` that a stock model needs. A laf-hf model has them in its config."""
        if isinstance(self.model, LafForSimultaneousTranslation):
            return {}
        prompt = self.spec.prompt
        return {"source_lang": prompt.source_lang, "target_lang": prompt.target_lang, "prompt": prompt.template}

    def complete(self, runtime: Runtime) -> None:
        runtime.note_origin(self.spec)
        self.sidecars.complete(runtime)


def named_model_class(name: str | None) -> ModelClass | None:
    """The class that `--model-class` names, if it was given."""
    base = LafForSimultaneousTranslation
    return None if name is None else import_class(name, base, "model class", f"laf_hf.{base.__name__}")


def load_model(
    location: Location,
    prompt: Prompt,
    device: str | None = None,
    native_for: str = "",
    model_class: ModelClass | None = None,
    config_from: Location | None = None,
    tokenizer_from: Location | None = None,
) -> Loaded:
    """The model or adapter at `location`. All that can be checked is checked before the weights are fetched.

    Args:
        native_for: If set, what it is that needs our own network. A model that cannot run on that is refused.
        model_class: The class to load a laf-hf model as.
        config_from, tokenizer_from: Where those are, if not beside the weights.
    """
    location.check()
    dtype = _dtype(location.options)
    base = base_of(location) or location
    config = _load_config(config_from or base, LafConfig if model_class is None else model_class.config_class)
    is_ours = config.model_type == LafConfig.model_type
    if model_class is not None and not is_ours:
        raise InputError(f"'{location}' needs `laf convert` before it can run as {model_class.__name__}")
    is_adapter = base is not location
    check_architecture(config)
    lacks_tokenizer = is_adapter and not location.file("tokenizer_config.json")
    tokenizer = _load_tokenizer(tokenizer_from or (base if lacks_tokenizer else location))
    sidecars = Sidecars.load([location, base] if is_adapter else [location], is_ours)
    prompt = with_saved(prompt, sidecars.saved or (run_config(location) if is_adapter else None))
    forced_id = _forced_id(base) if config.model_type == "mbart" else None
    spec = with_fixed_language(ModelSpec(config, tokenizer, prompt, forced_id, dtype, name=str(location)))
    is_native = issubclass(runtime_class(spec), NativeRuntime)
    if native_for and not is_native:
        raise InputError(
            f"{native_for} needs a laf-hf model, or a Marian, M2M100, NLLB, mBART-50 or T5 model that converts to one; "
            f"'{location}' runs through its own class ({config.model_type})"
        )

    # Half precision is slow on most CPUs, and its rounding makes the output depend on how the source arrives.
    on_cpu = device in (None, "cpu") and "device_map" not in location.options
    keeps_dtype = not native_for if is_ours else not (is_native or on_cpu)  # int8 and training start from float32
    dtype = dtype or ("auto" if keeps_dtype else torch.float32)
    asked = str(config.dtype if dtype == "auto" else dtype).removeprefix("torch.")
    if is_ours and config.architecture.family == "t5" and asked == "float16":
        logger.warning("A converted T5 overflows in float16, so it is loaded in float32; bfloat16 is safe")
        dtype = torch.float32
    weights = base if config_from is None else replace(base, options=base.options | {"config": config})
    model = _load_weights(weights, config, dtype, model_class or LafForSimultaneousTranslation)
    if is_adapter:
        model = merged(model, location, lambda original: _converted(original, spec))
    # Only now is it known what `dtype="auto"` or a `quantization_config` has made of the weights.
    is_native = is_native and NativeRuntime.accepts(spec._replace(config=model.config, dtype=model.dtype))
    if is_native:
        model = as_native(model, spec)
    if name := first_not_finite(model.named_parameters()):
        raise InputError(f"the weights of '{location}' hold NaN or infinity, as after a run that diverged: {name}")
    if is_native and not is_ours and not model.config.card:
        model.config.card = sidecars.origin
    return Loaded(model if device is None else model.to(device), spec, sidecars)


def load_checkpoint(
    location: Location, prompt: Prompt, to_become: ModelClass | None = None, **parts: Any
) -> Checkpoint:
    """A model to train, on our own network, and its tokenizer. Its class is the one that saved it.

    Args:
        to_become: A subclass. It or one of its parents may be that class.
        parts: `config_from` and `tokenizer_from`.
    """
    kind = None
    if to_become is not None:
        location.check()
        config = _load_config(base_of(location) or location, to_become.config_class)
        if config.model_type == LafConfig.model_type:
            parents = (parent for parent in to_become.__mro__ if [parent.__name__] == config.architectures)
            kind = next(parents, to_become)
    loaded = load_model(location, prompt, native_for="training", model_class=kind, **parts)
    return loaded.model, loaded.tokenizer


def model_type(location: Location) -> str:
    """That of the model, or of an adapter's base."""
    location.check()
    return _load_config(base_of(location) or location).model_type


def check_serves(location: Location, prompt: Prompt) -> None:
    """Raises `OSError` if the model is out of reach, and `InputError` if it lacks the pair. It fetches no weights."""
    runtime_class(ModelSpec(_load_config(location), _load_tokenizer(location), prompt))


def load_tokenizer(location: Location) -> PreTrainedTokenizerBase:
    location.check()
    return _load_tokenizer(location)


def _converted(original: Any, spec: ModelSpec) -> Any:
    """For an adapter that was trained on our network, whichever runtime its base model would get alone."""
    NativeRuntime.check(spec)
    return as_native(original, spec)


def _dtype(options: dict[str, Any]) -> Any:
    if "torch_dtype" in options:  # Transformers would silently prefer the dtype that we give it
        raise InputError("give dtype, not torch_dtype")
    dtype = options.get("dtype")
    if dtype is not None and str(dtype).removeprefix("torch.") not in _DTYPES:
        raise InputError(f"dtype must be one of {', '.join(_DTYPES)}, not {dtype!r}")
    return dtype


def _load_config(location: Location, ours: type[LafConfig] = LafConfig) -> Any:
    try:
        model_type = LafConfig.get_config_dict(location.name, **location.fetching)[0].get("model_type")
    except OSError as error:
        raise OSError(f"cannot load '{location}' as a folder or a Hub id: {error}") from error
    if model_type is None:
        raise InputError(f"'{location}' is not a model: it has no config.json with a model_type")
    if model_type == LafConfig.model_type:
        return ours.from_pretrained(location.name, **location.fetching)
    if model_type not in CONFIG_MAPPING and not location.options.get("trust_remote_code"):
        raise InputError(
            f"the architecture {model_type!r} is not supported by this version of Transformers. "
            "A repository's own code runs only with trust_remote_code=True, from Python"
        )
    return AutoConfig.from_pretrained(location.name, **location.reading)


def _forced_id(location: Location) -> int | None:
    """Older releases have their generation settings in the model's config."""
    path = location.file("generation_config.json") or location.file("config.json")
    with at_place(path, ValueError):
        return json.loads(path.read_bytes()).get("forced_bos_token_id") if path else None


def _load_tokenizer(location: Location) -> PreTrainedTokenizerBase:
    try:
        return AutoTokenizer.from_pretrained(location.name, **location.reading)
    except ImportError:
        raise
    except Exception as error:  # `tokenizers` raises the bare class for a damaged file
        raise InputError(f"'{location}' holds no readable tokenizer: {str(error)[:200]}") from error


@contextmanager
def _without_conversion() -> Iterator[None]:
    """Beside a pickle, Transformers would fetch a safetensors copy too, on a thread that holds up the exit."""
    is_set = _NO_CONVERSION in os.environ
    os.environ.setdefault(_NO_CONVERSION, "1")
    try:
        yield
    finally:
        if not is_set:
            os.environ.pop(_NO_CONVERSION, None)


def _load_weights(location: Location, config: Any, dtype: Any, model_class: Any) -> Any:
    is_ours = config.model_type == LafConfig.model_type
    options = {name: value for name, value in location.options.items() if value is not None} | location.fetching
    options |= {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
    if is_ours:
        options = {"use_safetensors": True} | {name: options[name] for name in options.keys() - {"trust_remote_code"}}
    else:
        model_class = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
        # Many released translators have only a pickle. `weights_only` lets it hold tensors and nothing else.
        options = {"weights_only": True} | options | location.reading
        # The Auto classes look for an adapter first, and would do that without `cache_dir` or `local_files_only`.
        options.setdefault("adapter_kwargs", dict(location.fetching))
    try:
        with _without_conversion():
            model, report = model_class.from_pretrained(location.name, **options)
    except UnpicklingError as error:
        raise InputError(
            f"the weights of '{location}' are damaged, or are a pickle that holds more than tensors"
        ) from error
    except (SafetensorError, RuntimeError, EOFError) as error:
        raise InputError(f"the weights of '{location}' are damaged: {error}") from error
    # Transformers only warns, and fills the gaps with random values. Old releases carry harmless extras.
    extra = [key for key in report["unexpected_keys"] if is_ours or _LAYER_TENSOR.search(key)]
    if wrong := [*report["missing_keys"], *extra, *(key for key, *_ in report["mismatched_keys"])]:
        raise InputError(f"the weights of '{location}' do not fit its config: {', '.join(sorted(wrong)[:3])}")
    return model

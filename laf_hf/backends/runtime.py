"""A loaded model with its tokenizer, from which backends are made."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any, NamedTuple, Self

from torch import nn

from laf_hf.backends.base import AnyBackend, Prompt
from laf_hf.configuration_stock import AnyConfig
from laf_hf.errors import InputError
from laf_hf.nn.heads import RiskHead
from laf_hf.nn.stacks import OutputLayer
from laf_hf.text.glossary import Glossary, Terms, as_glossary
from laf_hf.text.languages import code_of
from laf_hf.text.words import WordCodec


class ModelSpec(NamedTuple):
    """What is known of a model, and asked of it, before its weights are loaded or converted.

    Args:
        config: Its Transformers config.
        forced_id: The `forced_bos_token_id` of its generation config.
        dtype: That of its weights, where it is known.
        has_fixed_adapters: It has adapters from Transformers' own `load_adapter`, which offers no merging.
        name: The folder or Hub id that it comes from, if any.
    """

    config: Any
    tokenizer: Any
    prompt: Prompt
    forced_id: int | None = None
    dtype: Any = None
    has_fixed_adapters: bool = False
    name: str | None = None


class Runtime(ABC):
    """It holds no decoding state. Each engine gets a backend of its own.

    A subclass sets `config` and `codec`, and is listed in `loading/runtimes.py`.

    Attributes:
        sidecars: The punctuator and the segmenter that came with the model, by the names of their files.
    """

    config: AnyConfig
    codec: WordCodec

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        self.model = model.eval()
        self.tokenizer = spec.tokenizer
        self.spec = spec
        self.sidecars: dict[str, Any] = {}

    @classmethod
    @abstractmethod
    def accepts(cls, spec: ModelSpec) -> bool:
        """Whether it runs such a model."""

    @classmethod  # noqa: B027
    def check(cls, spec: ModelSpec) -> None:
        """Raise `InputError` for languages or a prompt that the model cannot take, before its weights are fetched."""

    @abstractmethod
    def backend(self) -> AnyBackend:
        """A new one, with no sentence in it."""

    def shared_backend(self) -> AnyBackend:
        """One that will serve many streams for long, and so is worth more to set up."""
        return self.backend()

    def backend_pair(self) -> list[AnyBackend]:
        """Two that get through much text sooner than one, if each has a thread. Or none."""
        return []

    def retargeted(self, spec: ModelSpec) -> Self:
        """A runtime on the same weights, for a spec that asks for another target language."""
        return type(self)(self.model, spec)

    def share_model(self) -> Any:
        """The model, for a caller who may change it from now on."""
        return self.model

    def replace_model(self, model: Any) -> None:
        self.model = model

    def note_origin(self, spec: ModelSpec) -> None:
        """The spec of the checkpoint, which a model no longer shows once it is converted."""
        self.spec = spec

    def add_sidecars(self, sidecars: Mapping[str, Any]) -> None:
        self.sidecars |= sidecars

    def set_risk_head(self, head: RiskHead) -> None:
        """Later backends will use it, and it is saved with the model."""
        raise InputError(f"a model on {type(self).__name__} cannot take a risk head")

    @property
    def name(self) -> str | None:
        return self.spec.name

    @property
    def quantize(self) -> str | None:
        return None

    @property
    def prompt(self) -> Prompt:
        return Prompt(self.config.source_lang, self.config.target_lang)

    @property
    def languages(self) -> tuple[str, str]:
        """How captions name its source and its target. The two differ even if it rewrites in one language."""
        source = code_of(self.config.source_lang, "source")
        target = code_of(self.config.target_lang, "target")
        return source, "target" if target == source else target

    def other_facts(self) -> tuple[Any, ...]:
        """What decides its output besides the model's config, its weights and the tokenizer's vocabulary."""
        return (*adapter_states(self.model),)

    def save(self, folder: str | Path, max_shard_size: int | str) -> None:
        without_adapters(self.model).save_pretrained(folder, max_shard_size=max_shard_size)
        self.tokenizer.save_pretrained(folder)
        for sidecar in self.sidecars.values():
            sidecar.save(folder)

    def glossary(self, terms: Terms) -> Glossary:
        return as_glossary(terms, self.codec.languages)


def is_peft_model(model: Any) -> bool:
    return hasattr(model, "peft_config") and hasattr(model, "get_base_model")


def without_adapters(model: Any) -> Any:
    """A plain model that computes what a `PeftModel` does now. It is a copy, so the caller's stays as it is."""
    if not is_peft_model(model):
        return model
    return merge_adapters(deepcopy(model)) if model.get_model_status().enabled else deepcopy(model).unload()


def merge_adapters(adapted: Any) -> Any:
    """The base of a `PeftModel`, with the adapters added to its weights.

    An adapter acts on one side of a matrix that the embedding and the output share, so those are untied first.
    """
    base = adapted.get_base_model()
    head = base.get_output_embeddings()
    wrappers = (module for module in base.modules() if hasattr(module, "base_layer"))
    layers = [item.base_layer for item in wrappers if item is head or isinstance(item.base_layer, nn.Embedding)]
    if layers and isinstance(head, OutputLayer):  # ours owns no weight
        base.set_output_embeddings(nn.Embedding.from_pretrained(head.weight.detach().clone(), freeze=False))
    for layer in layers:
        layer.weight = nn.Parameter(layer.weight.detach().clone())
        base.config.tie_word_embeddings = False
    return adapted.merge_and_unload()


def adapter_states(model: Any) -> list[tuple[Any, ...]]:
    """Which adapters act in each layer, and how strongly. The weights do not show that."""
    layers = (module for module in model.modules() if isinstance(getattr(module, "disable_adapters", None), bool))
    return [(layer.active_adapters, layer.disable_adapters, getattr(layer, "scaling", None)) for layer in layers]

"""From a Whisper checkpoint, of Transformers or of faster-whisper, to a `Network`."""

import logging
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
import transformers

from laf_hf.errors import InputError
from laf_hf.loading.location import Location
from laf_hf.speech.recogniser import extra
from laf_hf.speech.whisper.network import Network
from laf_hf.speech.whisper.on_ctranslate2 import CTranslate2Network

logger = logging.getLogger(__name__)


class Loaded(NamedTuple):
    network: Network
    extractor: Any
    tokenizer: Any


def is_whisper(location: Location) -> bool:
    config = _config(location)
    return config.get("model_type") == "whisper" or "lang_ids" in config


def load_whisper(location: Location, device: str | None) -> Loaded:
    """On a device that CTranslate2 cannot use, it runs on the CPU."""
    config = _config(location)
    place = torch.device(device or "cpu")
    if "lang_ids" in config:
        return _of_faster_whisper(location, place)
    if (kind := config.get("model_type", "unknown")) != "whisper":
        raise InputError(f"'{location}' is a model of type {kind}, and must be a Whisper model")
    extra("onnx")
    from laf_hf.speech.whisper.on_onnx import OnnxNetwork

    processor = transformers.WhisperProcessor.from_pretrained(location.name, **location.fetching)
    model = _model(location)
    accelerated = _accelerated(partial(CTranslate2Network.converted, model, processor.tokenizer), place)
    network = accelerated or OnnxNetwork(model, processor.tokenizer)
    return Loaded(network, processor.feature_extractor, processor.tokenizer)


def _config(location: Location) -> dict[str, Any]:
    location.check()
    try:
        return transformers.WhisperConfig.get_config_dict(location.name, **location.fetching)[0]
    except OSError as error:
        raise OSError(f"cannot load '{location}' as a folder or a Hub id: {error}") from error


def _model(location: Location) -> Any:
    location.announce_download("model.safetensors")
    model: Any = transformers.WhisperForConditionalGeneration.from_pretrained(location.name, **location.fetching)
    layers = model.config.decoder_layers
    named = getattr(model.generation_config, "alignment_heads", None)
    if not named or any(layer >= layers for layer, _ in named):  # some distilled models still name their teacher's
        heads = range(model.config.decoder_attention_heads)
        model.generation_config.alignment_heads = [[at, head] for at in range(layers // 2, layers) for head in heads]
    return model


def _of_faster_whisper(location: Location, place: torch.device) -> Loaded:
    weights, tokens, *_ = map(location.file, ("model.bin", "tokenizer.json", "vocabulary.json", "vocabulary.txt"))
    if weights is None or tokens is None:
        raise InputError(f"'{location}' is a faster-whisper model, and must hold model.bin and tokenizer.json")
    opened = partial(CTranslate2Network, weights.parent)
    network = _accelerated(opened, place) or opened(torch.device("cpu"))
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(tokens))
    return Loaded(network, transformers.WhisperFeatureExtractor(network.mels), tokenizer)


def _accelerated(
    opened: Callable[[torch.device], CTranslate2Network], place: torch.device
) -> CTranslate2Network | None:
    if place.type != "cpu":
        try:
            return opened(place)
        except (ValueError, RuntimeError) as error:
            logger.warning("The recogniser runs on the CPU, since CTranslate2 cannot use %s: %s", place, error)
    return None

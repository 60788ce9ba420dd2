"""Connecting to a model that a server runs. Only its tokenizer and its configs are fetched."""

import json
import logging
import os
from typing import Any

from transformers import GenerationConfig, PreTrainedConfig

from laf_hf.backends.base import Prompt
from laf_hf.backends.runtime import ModelSpec
from laf_hf.backends.served.client import RETRY_SECONDS, Client
from laf_hf.backends.served.runtime import ServedModel, ServedRuntime
from laf_hf.backends.served.servers import find_server
from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError, at_place
from laf_hf.loading.checkpoints import load_tokenizer
from laf_hf.loading.location import Location
from laf_hf.loading.sidecars import Sidecars, with_saved

logger = logging.getLogger(__name__)

KEY_VARIABLE = "LAF_SERVED_API_KEY"


def connect(
    location: Location,
    prompt: Prompt,
    base_url: str,
    api_key: str | None = None,
    served_model: str | None = None,
    retry_seconds: float | None = None,
) -> ServedRuntime:
    key = os.environ.get(KEY_VARIABLE) if api_key is None else api_key
    client = Client(base_url, key, RETRY_SECONDS if retry_seconds is None else retry_seconds)
    if not (os.path.isdir(location.name) or "/" in str(location)):
        raise InputError(
            f"'{location}' is neither a folder nor a Hub id. Name the model as the Hub does, for its tokenizer, "
            "and give the server's name for it as served_model"
        )
    tokenizer = load_tokenizer(location)
    config = _config(location)
    sidecars = Sidecars.load([location], is_ours=False)
    spec = ModelSpec(config, tokenizer, with_saved(prompt, sidecars.saved), name=str(location))
    ServedRuntime.check(spec)
    server = find_server(client, str(location), served_model)
    config.max_position_embeddings = server.positions or config.max_position_embeddings
    stated = _json(location, "generation_config.json")
    generation = {name: stated.get(name) for name in ("eos_token_id", "bad_words_ids", "suppress_tokens")}
    runtime = ServedRuntime(ServedModel(server, config, GenerationConfig(**generation)), spec)
    sidecars.complete(runtime)
    logger.info("Using %s on %s at %s", server.model, server.name, client.root)
    return runtime


def _config(location: Location) -> Any:
    """The few fields that we use, read as they stand. So the server may know architectures that Transformers lacks."""
    stated = _json(location, "config.json")
    if stated.get("is_encoder_decoder") or stated.get("model_type") == LafConfig.model_type:
        raise InputError(f"base_url needs a decoder-only language model, and '{location}' is none")
    stated |= stated.get("text_config") or {}
    fields = "vocab_size", "eos_token_id", "max_position_embeddings", "laf_family"
    config = PreTrainedConfig()
    config.update({name: stated.get(name) for name in fields} | {"name_or_path": str(location)})
    return config


def _json(location: Location, name: str) -> dict[str, Any]:
    path = location.file(name)
    with at_place(path, ValueError, TypeError):
        return dict(json.loads(path.read_bytes())) if path else {}

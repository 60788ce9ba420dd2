"""The streaming settings of a stock model: one that runs through its own Transformers class."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict
from huggingface_hub.errors import StrictDataclassError

from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError

SETTINGS_NAME = "laf_config.json"
_FORMAT_VERSION = 2
_MEASURED_AT_LOAD = (
    "max_source_length",
    "target_capacity",
    "preface_capacity",
    "gives_attention",
    "gives_probability",
    "is_served",
)


@strict
@dataclass
class StockConfig:
    """The fields that it shares with `LafConfig` mean the same. It is saved beside the model's own config.

    Args:
        prompt: The text around `{source}`, or None for the model's usual one.
        target_capacity: The most target tokens that the model has positions for.
        preface_capacity: The most tokens for earlier sentences and terms in an LLM's prompt.
        gives_attention: Whether its attention can be traced to source words.
        gives_probability: Whether the probability of its tokens is known.
        is_served: Another program runs it, so we have neither its logits nor its states.
    """

    unit: ClassVar[str] = "word"
    schedule: ClassVar[str] = "full"
    length_aware: ClassVar[bool] = False
    attends_to_future: ClassVar[bool] = False
    monotonic: ClassVar[bool] = False

    source_lang: str | None = None
    target_lang: str | None = None
    prompt: str | None = None
    policy: str | None = None
    threshold: float | int | None = None
    wait_k: int = 3
    max_length_ratio: float | int = 3.0  # a pretrained vocabulary may split the target far more finely than the source
    max_length_margin: int = 10
    risk_head: bool = False
    pace: float | int = 1.0
    card: dict[str, Any] = field(default_factory=dict)

    max_source_length: int = 256
    target_capacity: int = 2**20
    preface_capacity: int = 256
    gives_attention: bool = True
    gives_probability: bool = True
    is_served: bool = False

    def max_target_length(self, source_tokens: int) -> int:
        return min(int(self.max_length_ratio * source_tokens) + self.max_length_margin, self.target_capacity)

    def to_json_string(self) -> str:
        stored = {name: value for name, value in asdict(self).items() if name not in _MEASURED_AT_LOAD}
        return json.dumps({"format_version": _FORMAT_VERSION} | stored, indent=2) + "\n"

    def save(self, folder: str | Path) -> None:
        Path(folder, SETTINGS_NAME).write_text(self.to_json_string(), encoding="utf-8")

    @classmethod
    def load(cls, path: str | Path) -> "StockConfig":
        try:
            stored = dict(json.loads(Path(path).read_bytes()))
            if (version := stored.pop("format_version", None)) in range(1, _FORMAT_VERSION + 1):
                return cls(**stored)
        except (ValueError, TypeError, StrictDataclassError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        raise InputError(f"{path} has format {version} and this laf-hf reads up to {_FORMAT_VERSION}: upgrade laf-hf")


AnyConfig = LafConfig | StockConfig

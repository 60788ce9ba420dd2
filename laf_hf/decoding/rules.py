"""What decoding must know of a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from laf_hf.configuration_laf import LafConfig
from laf_hf.text.marks import Marks


@dataclass(frozen=True)
class Rules:
    config: LafConfig
    source: Marks
    target: Marks

    # A field of a Transformers config takes microseconds to read, so those needed for each token are kept.
    @cached_property
    def eos(self) -> int:
        return self.config.eos_token_id

    @cached_property
    def start(self) -> int:
        return self.config.decoder_start_token_id

    @cached_property
    def tag(self) -> list[int]:
        return self.config.target_prefix_ids

    @cached_property
    def by_token(self) -> bool:
        return self.config.unit == "token"

    @cached_property
    def most_tokens(self) -> Callable[[int], int]:
        return cache(self.config.max_target_length)

    @cached_property
    def peeks(self) -> bool:
        """Whether only the next token can show that a unit has ended."""
        return self.config.unit == "word" and self.target.at_start

    @property
    def banned_ids(self) -> list[int]:
        config = self.config
        if config.backbone is not None:
            return config.architecture.banned_ids
        return list({config.pad_token_id, config.decoder_start_token_id} - {config.eos_token_id})

    def unit_ends(self, marks: Marks, ids: Sequence[int]) -> list[int]:
        """The index after each unit of `ids`, as far as its end can be seen in them."""
        return list(range(1, len(ids) + 1)) if self.by_token else marks.word_ends(ids)

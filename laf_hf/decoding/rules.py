"""What decoding must know of a model."""

from collections.abc import Sequence
from dataclasses import dataclass

from laf_hf.configuration_laf import LafConfig
from laf_hf.text.marks import Marks


@dataclass(frozen=True)
class Rules:
    config: LafConfig
    source: Marks
    target: Marks

    @property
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
        return list(range(1, len(ids) + 1)) if self.config.unit == "token" else marks.word_ends(ids)

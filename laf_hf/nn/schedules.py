"""How much source each target token sees in training."""

import torch
from torch import Tensor

_MULTIPATH_MAX_K = 10
_MULTIPATH_FULL_SHARE = 0.2


def draw_wait_k(whole_sentence: int, generator: torch.Generator | None = None) -> int:
    """A multipath k: 1 to 10 alike, and one time in five `whole_sentence`, a k that covers any source."""
    whole, share = torch.rand(2, generator=generator).tolist()
    return whole_sentence if whole < _MULTIPATH_FULL_SHARE else 1 + int(share * _MULTIPATH_MAX_K)


def word_ends(source: Tensor, written: Tensor, marks: Tensor, eos: int) -> tuple[Tensor, Tensor]:
    """The marks that `wait_k_delays` takes, for a vocabulary whose marks [V] are at the ends of words."""
    # The end of the sentence belongs to the last word.
    return marks[source] & (source.roll(-1, 1) != eos), marks[written]


def word_ends_from_starts(source_starts: Tensor, written_starts: Tensor, first_word: int) -> tuple[Tensor, Tensor]:
    """The same from marks [B, J] and [B, I] at the starts of words. The target's first stands at `first_word`.

    A target word counts as written only once the first piece of the next is an input.
    """
    written_ends = written_starts.clone()
    written_ends[:, : first_word + 1] = False
    return source_starts.roll(-1, 1), written_ends


def wait_k_delays(source_ends: Tensor, source_mask: Tensor, written_ends: Tensor, k: int) -> Tensor:
    """Eq. 14 counted in units (words or tokens), returned as source tokens g(i), [B, I].

    Args:
        source_ends: [B, J], true at the last token of each unit.
        source_mask: [B, J], true at real tokens.
        written_ends: [B, I], the same marks for the decoder's *inputs*, so no delay depends on its own token.
    """
    unit_of_token = source_ends.cumsum(1) - source_ends.long()
    units_read = k + written_ends.cumsum(1)
    return ((unit_of_token[:, None] < units_read[..., None]) & source_mask[:, None]).sum(-1)

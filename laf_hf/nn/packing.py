"""A batch without its padding, which only attention needs."""

from typing import NamedTuple

from torch import Tensor


class Packing(NamedTuple):
    """Converts between padded [B, T, D] and packed [N, D].

    Args:
        places: [N], where in B x T each kept token stands.
        tokens: [B, T], which of the N stands at each place. Padding repeats a token, and must be masked.
    """

    places: Tensor
    tokens: Tensor

    @classmethod
    def of(cls, needed: Tensor) -> "Packing":
        """Keeps each row up to the last place that is true in needed [B, T], and at least its first."""
        kept = needed.flip(1).cumsum(1).flip(1) > 0
        kept[:, 0] = True
        return cls(kept.flatten().nonzero()[:, 0], kept.flatten().cumsum(0).view_as(kept) - 1)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.places)

    def pad(self, packed: Tensor) -> Tensor:
        return packed.index_select(0, self.tokens.flatten()).unflatten(0, self.tokens.shape)

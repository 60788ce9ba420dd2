"""What a made-up ending of the source would change in the next token's probabilities, as PsFuture asks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from laf_hf.backends.base import Backend, BaseBackend, Needs, Slot, Source
from laf_hf.decoding.sentence import Sentence


class PseudoFutures:
    """Gives each sentence that asks a second slot, which has read the ending too."""

    def __init__(self) -> None:
        self._twins: dict[Slot, tuple[Slot, int]] = {}  # each with the real units that it has

    def similarities(self, backend: Backend, sentences: Sequence[Sentence], logits: Tensor) -> list[float]:
        """For each sentence, the cosine with the probabilities of its real logits [N, V], or 1 if it does not ask."""
        found = [1.0] * len(sentences)
        rows = [row for row, sentence in enumerate(sentences) if "similarity" in sentence.asks]
        if not rows:
            return found
        asking = [sentences[row] for row in rows]
        for sentence in asking:
            # Without replays, earlier tokens keep the states that they got from the real source. Only a fork has those.
            if not backend.replays or self._twins.get(sentence.slot, (0, 0))[1] != sentence.source.units:
                self.forget(backend, sentence.slot)
        if new := [sentence for sentence in asking if sentence.slot not in self._twins]:
            self._twins |= {sentence.slot: (backend.fork(sentence.slot), sentence.source.units) for sentence in new}
            backend.read([self._twins[sentence.slot][0] for sentence in new], list(map(_ended, new)))
        slots = [self._twins[sentence.slot][0] for sentence in asking]
        targets = [list(sentence.target.tokens) for sentence in asking]
        other = backend.score(slots, targets, list(map(len, targets)), [Needs()] * len(rows)).logits
        cosines = torch.cosine_similarity(logits[rows].softmax(-1), other.float().softmax(-1), dim=-1)
        for row, cosine in zip(rows, cosines.tolist(), strict=True):
            found[row] = cosine
        return found

    def forget(self, backend: BaseBackend, slot: Slot) -> None:
        if slot in self._twins:
            backend.close(self._twins.pop(slot)[0])


def _ended(sentence: Sentence) -> Source:
    """Its source with the ending as one more unit, or with only an end if that would pass the model's limit."""
    source = sentence.source.source(0, sentence.context)
    assert sentence.settings.ending is not None
    ids, words, limit = sentence.settings.ending
    if len(source.ids) + len(ids) >= limit:
        ids, words = [], []
    return source._replace(
        ids=[*source.ids, *ids],
        words=[*source.words, *words],
        finished=True,
        unit_of_token=[*source.unit_of_token, *[len(source.unit_ends) + 1] * len(ids)],
        unit_ends=[*source.unit_ends, len(source.ids) + len(ids) + 1],
    )

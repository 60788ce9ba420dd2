"""What changes a model's scores before a token is chosen."""

from collections.abc import Sequence
from functools import cache, partial

import torch
from torch import Tensor

from laf_hf.decoding.sentence import Sentence
from laf_hf.text.vocabulary import Vocabulary


class Constraints:
    """Banned tokens, the rule that a committed word never grows, and the caller's logits processors."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._tensors = cache(partial(_tensors, vocabulary))

    def apply(self, scores: Tensor, must_start_word: Sequence[bool]) -> None:
        """Rule out tokens of scores [N, V], in place."""
        banned, _, start_bias = self._tensors(scores.device)
        scores.index_fill_(1, banned, -torch.inf)
        if rows := [index for index, must in enumerate(must_start_word) if must]:
            scores[rows if len(rows) < len(scores) else ...] += start_bias

    def process(self, sentence: Sentence, target: list[int], scores: Tensor) -> None:
        """Apply a sentence's bans and processors to the scores [V] after `target`, in place.

        They get one row at a time, because sentences stand at different positions and padding would mislead them.
        """
        scores[list(sentence.banned.get(len(target), ()))] = -torch.inf
        ids = torch.tensor([[*self._vocabulary.start_ids, *target]], dtype=torch.long, device=scores.device)
        for processor in sentence.settings.processors:
            scores.copy_(processor(ids, scores[None])[0])

    def boundary_probabilities(self, probabilities: Tensor) -> Tensor:
        """Probabilities [N, V] to the probability [N] that the word before has ended."""
        if not self._vocabulary.peeks:
            return probabilities.new_ones(len(probabilities))
        return probabilities @ self._tensors(probabilities.device)[1]


def _tensors(vocabulary: Vocabulary, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
    """The banned ids; 1 at each token that starts a word and 0 elsewhere, [V]; and the logarithm of that."""
    starts = torch.as_tensor(vocabulary.target.boundaries).to(device, torch.float32)
    return torch.tensor(vocabulary.banned_ids, dtype=torch.long, device=device), starts, starts.log()

"""Beam search for what remains of a sentence once its source has ended."""

from collections.abc import Callable

import torch
from torch import Tensor

from laf_hf.decoding.row import Row
from laf_hf.nn.incremental import IncrementalTransformer

# Takes log-probabilities [N, V], each row's decoder inputs, and whether each row must start a word.
Constrain = Callable[[Tensor, list[list[int]], list[bool]], Tensor]


def beam_search(
    network: IncrementalTransformer, row: Row, slot: int, spare: list[int], constrain: Constrain
) -> list[int]:
    """The continuation of `row` with the best log-probability per token, with a beam in each of the `spare` slots."""
    config, width, start = row.rules.config, len(spare), row.target
    network.copy([slot] * width, spare, source=True)
    beams: list[list[int]] = [[]]
    scores = torch.zeros(1, device=network.device)
    finished: list[tuple[float, list[int]]] = []
    room = max(1, row.room)
    for size in range(1, room + 1):
        inputs = [start + beam for beam in beams]
        logits, _ = network.next_logits(
            spare[: len(beams)], [ids[-1] for ids in inputs], [len(ids) - 1 for ids in inputs]
        )
        log_probs = constrain(logits.float().log_softmax(-1), inputs, [size == 1 and row.must_start_word] * len(beams))
        totals = (scores[:, None] + log_probs).flatten()
        # Twice the width, so that enough go on even if each beam could also end here.
        best, places = totals.topk(min(2 * width, len(totals)))
        length = len(config.target_prefix_ids) + size
        going: list[tuple[float, int, list[int]]] = []
        for rank, (total, place) in enumerate(zip(best.tolist(), places.tolist(), strict=True)):
            parent, token = divmod(place, log_probs.shape[1])
            if token == config.eos_token_id or size == room:
                if rank < width:
                    finished.append((total / length, [*beams[parent], token]))
            elif len(going) < width:
                going.append((total, parent, [*beams[parent], token]))
        finished = sorted(finished, reverse=True)[:width]
        if not going or (len(finished) == width and going[0][0] / length <= finished[-1][0]):
            break
        network.copy([spare[parent] for _, parent, _ in going], spare[: len(going)], source=False)
        scores, beams = scores.new_tensor([total for total, _, _ in going]), [beam for _, _, beam in going]
    return finished[0][1]

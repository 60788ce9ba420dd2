"""Training examples for a bidirectional encoder, which needs a pass of its own for each source prefix."""

import random

from laf_hf.configuration_laf import LafConfig
from laf_hf.text.vocabulary import Vocabulary

_PREFIXES_PER_PAIR = 4  # beside the whole pair, which is then one example in five


def cut_pair(
    config: LafConfig, vocabulary: Vocabulary, source: list[int], target: list[int]
) -> list[tuple[list[int], list[int]]]:
    """The whole pair, and some source prefixes, each with as much target as the schedule writes from it.

    All of that target is trained under the one prefix, so its last unit has the schedule's lag and the earlier
    ones have more. With k = 1 that covers every lag, as multipath does.
    """
    assert vocabulary.source is not None
    if config.schedule == "full":
        return [(source, target)]
    k = config.wait_k if config.schedule == "wait-k" else 1
    tag = len(config.target_prefix_ids)
    # The last word comes with the end of the sentence, so no prefix stops there.
    source_ends = [end for end in vocabulary.unit_ends(vocabulary.source, source) if end < len(source) - 1][k - 1 :]
    target_ends = [tag + end + vocabulary.peeks for end in vocabulary.unit_ends(vocabulary.target, target[tag:])]
    chosen = random.Random(str(source)).sample(range(len(source_ends)), min(_PREFIXES_PER_PAIR, len(source_ends)))
    ends = [(source_ends[unit], target_ends[unit] if unit < len(target_ends) else len(target)) for unit in chosen]
    return [(source, target), *((source[:read], target[:written]) for read, written in ends)]

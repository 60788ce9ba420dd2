"""From text pairs to token ids, on disk."""

import logging
import zlib
from collections.abc import Iterator

from datasets import Dataset, Features, List, Value
from transformers import PreTrainedTokenizerBase

from laf_hf.configuration_laf import LafConfig
from laf_hf.errors import InputError
from laf_hf.text.encoding import encode
from laf_hf.text.speech import as_recognised
from laf_hf.text.vocabulary import Vocabulary
from laf_hf.train.prefixes import cut_pair

logger = logging.getLogger(__name__)

_IDS = List(Value("int32"))
_FEATURES = Features({"input_ids": _IDS, "labels": _IDS, "length": Value("int32")})
_PREFIX_FEATURES = Features({**_FEATURES, "delays": Value("int32")})
_TOKENIZER_PAIRS = 2_000_000  # enough for any vocabulary, and it bounds the tokenizer trainer's memory
_MOST_CHARACTERS_PER_TOKEN = 64


def with_recogniser_copies(pairs: Dataset, share: float) -> Dataset:
    """Repeat about `share` of the pairs, with the source as a speech recogniser would give it."""

    def add_copies(batch: dict[str, list[str]], indices: list[int]) -> dict[str, list[str]]:
        sources, targets = list(batch["source"]), list(batch["target"])
        for index, source, target in zip(indices, batch["source"], batch["target"], strict=True):
            if zlib.crc32(f"{index} {source}".encode()) < share * 2**32 and (plain := as_recognised(source)):
                sources.append(plain)
                targets.append(target)
        return {"source": sources, "target": targets}

    return pairs.map(add_copies, batched=True, with_indices=True, desc="Adding recogniser copies") if share else pairs


def tokenizer_texts(pairs: Dataset, max_length: int) -> Iterator[str]:
    """Both sides of an even sample of the pairs."""
    sample = pairs.shard(-(-len(pairs) // _TOKENIZER_PAIRS), 0, contiguous=False, keep_in_memory=True)
    for batch in sample.iter(1000):
        yield from (text for text in (*batch["source"], *batch["target"]) if not _is_huge(text, max_length))


def encode_pairs(tokenizer: PreTrainedTokenizerBase, batch: dict[str, list[str]], config: LafConfig) -> dict[str, list]:
    """The ids, with eos, of the pairs whose sides are neither empty nor longer than `max_source_length` tokens."""
    max_length, tag = config.max_source_length, config.target_prefix_ids
    texts = [
        pair
        for pair in zip(batch["source"], batch["target"], strict=True)
        if not _is_huge(max(pair, key=len), max_length)
    ]
    sides = [encode(tokenizer, [pair[side] for pair in texts], target=side == 1) for side in (0, 1)]
    kept = [pair for pair in zip(*sides, strict=True) if all(0 < len(ids) < max_length for ids in pair)]
    return {
        "input_ids": [[*source, tokenizer.eos_token_id] for source, _ in kept],
        "labels": [[*tag, *target, tokenizer.eos_token_id] for _, target in kept],
        "length": [max(len(source), len(tag) + len(target)) + 1 for source, target in kept],
    }


def training_examples(
    pairs: Dataset, tokenizer: PreTrainedTokenizerBase, config: LafConfig, vocabulary: Vocabulary
) -> Dataset:
    """Tokenise the corpus, and report how many pairs were dropped and why."""
    max_length = config.max_source_length
    examples = pairs.map(
        lambda batch: encode_pairs(tokenizer, batch, config),
        batched=True,
        remove_columns=pairs.column_names,
        features=_FEATURES,
        desc="Tokenising",
    )
    empty = sum(
        not (source.strip() and target.strip())
        for batch in pairs.iter(10_000)
        for source, target in zip(batch["source"], batch["target"], strict=True)
    )
    dropped = f"dropped {empty} empty and {len(pairs) - len(examples) - empty} over-long (above {max_length} tokens)"
    if not len(examples):
        raise InputError(f"no training pair is left: {dropped}")
    logger.info("Training on %d pairs; %s", len(examples), dropped)
    if config.encoder == "causal":
        return examples
    return examples.map(
        lambda batch: _with_prefixes(batch, config, vocabulary),
        batched=True,
        features=_PREFIX_FEATURES,
        desc="Cutting prefixes",
    )


def _with_prefixes(batch: dict[str, list], config: LafConfig, vocabulary: Vocabulary) -> dict[str, list]:
    pairs = zip(batch["input_ids"], batch["labels"], strict=True)
    rows = [(source, *cut) for source, target in pairs for cut in cut_pair(config, vocabulary, source, target)]
    return {
        "input_ids": [source for source, _, _ in rows],
        "delays": [len(prefix) for _, prefix, _ in rows],
        "labels": [target for _, _, target in rows],
        "length": [max(len(prefix), len(target)) for _, prefix, target in rows],
    }


def _is_huge(text: str, max_length: int) -> bool:
    return len(text) > _MOST_CHARACTERS_PER_TOKEN * max_length

"""`generate()` on top of the engine: tensors in, tensors out."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from transformers.utils import ModelOutput

from laf_hf.configuration_laf import LafConfig
from laf_hf.decoding.engine import Engine
from laf_hf.decoding.row import Row
from laf_hf.decoding.rules import Rules
from laf_hf.nn.passes import Passes
from laf_hf.nn.transformer import Transformer
from laf_hf.policies.base import Policy


@dataclass
class LafGenerateOutput(ModelOutput):
    """What `generate(return_dict_in_generate=True)` returns.

    Args:
        sequences: [B, 1 + I], the start token and the target, padded.
        delays: [B, I], g(i) in source tokens for each of `sequences[:, 1:]`; 0 at padding.
        predicted_lengths: [B, I], L_i in source tokens, likewise. It equals g(i) in a model without LAF.
        finish_reasons: `"eos"` or `"length"` for each row.
    """

    sequences: Tensor
    delays: Tensor | None = None
    predicted_lengths: Tensor | None = None
    finish_reasons: list[str | None] | None = None


def batch_sources(config: LafConfig, input_ids: Tensor, attention_mask: Tensor | None) -> list[Iterator[list[int]]]:
    """Each row of a batch [B, J], padded on either side, as a source of one chunk."""
    if input_ids.dim() != 2 or not len(input_ids):
        raise ValueError(f"input_ids must have the shape [batch, length], not {list(input_ids.shape)}")
    mask = input_ids != config.pad_token_id if attention_mask is None else attention_mask.bool()
    sources = []
    for ids, real in zip(input_ids, mask, strict=True):
        sentence = [token for chunk in checked_source(config, [ids[real]]) for token in chunk]
        sources.append(iter([sentence]))
    return sources


def checked_source(config: LafConfig, chunks: Iterable[Any]) -> Iterator[list[int]]:
    """The caller's chunks as lists of ids, pulled one at a time, and closed by eos if they lack it.

    The model's task text or language tag is dropped from the first, since the network supplies its own.
    """
    eos, tokens = config.eos_token_id, 0
    for chunk in chunks:
        if isinstance(chunk, str):
            raise ValueError("source_stream takes chunks of token ids; for text, use Translator.stream")
        ids = torch.as_tensor(chunk).flatten().tolist()
        if not all(isinstance(token, int) and 0 <= token < config.vocab_size for token in ids):
            raise ValueError(f"source ids must be whole numbers from 0 to {config.vocab_size - 1}")
        if not tokens:
            ids = _without(config.source_prefix_ids, ids)
        if eos in ids[:-1]:
            raise ValueError("the source goes on after its end-of-sentence token")
        tokens += len(ids) - ids.count(eos)
        if tokens >= config.max_source_length:
            raise ValueError(
                f"the source is longer than max_source_length ({config.max_source_length} tokens); "
                "split it, or use Translator, which does"
            )
        yield ids
        if eos in ids:
            return
    yield [eos]


def target_prefixes(config: LafConfig, ids: Tensor | None, mask: Tensor | None, rows: int) -> list[list[int]]:
    """The tokens to force in each row, from `decoder_input_ids` [B, P], with or without the start token and tag."""
    if ids is None:
        return [[]] * rows
    if ids.dim() != 2 or len(ids) != rows:
        raise ValueError(f"decoder_input_ids must have the shape [{rows}, length], not {list(ids.shape)}")
    if ((ids < 0) | (ids >= config.target_vocab_size)).any():
        raise ValueError(f"decoder_input_ids must be from 0 to {config.target_vocab_size - 1}")
    real = ids != config.pad_token_id if mask is None else mask.bool()
    prefixes = [row[keep].tolist() for row, keep in zip(ids, real, strict=True)]
    prefixes = [_without(config.target_prefix_ids, _without([config.decoder_start_token_id], ids)) for ids in prefixes]
    if any(config.eos_token_id in prefix[:-1] for prefix in prefixes):
        raise ValueError("decoder_input_ids goes on after its end-of-sentence token")
    return prefixes


def generate(
    network: Transformer,
    rules: Rules,
    policy: Policy,
    sources: Sequence[Iterator[list[int]]],
    prefixes: Sequence[list[int]],
    options: dict[str, Any],
    logits_processor: Iterable[Callable[[Tensor, Tensor], Tensor]] | None,
    streamer: Any,
) -> LafGenerateOutput:
    """Decode one row for each source, to its end."""
    if streamer is not None and len(sources) != 1:
        raise ValueError(f"streamer takes one sentence at a time, not a batch of {len(sources)}")
    tag = len(rules.config.target_prefix_ids)
    rows = [
        Row(rules, policy, partial(next, source, None), prefix, _token_limit(options, tag + len(prefix)))
        for source, prefix in zip(sources, prefixes, strict=True)
    ]
    process = partial(_process, list(logits_processor)) if logits_processor else None
    beams = 1 if options["num_beams"] is None else options["num_beams"]
    engine = Engine(Passes(network), rules, len(rows), beams, process)
    engine.join(rows)
    if streamer is None:
        engine.run()
    else:
        _run_with_streamer(engine, rows[0], streamer)

    def stack(values: list[list[int]], padding: int) -> Tensor:
        padded = pad_sequence([torch.tensor(row) for row in values], batch_first=True, padding_value=padding)
        return padded.to(network.embed_tokens.weight.device)

    return LafGenerateOutput(
        sequences=stack([row.target for row in rows], rules.config.pad_token_id),
        delays=stack([[step.delay for step in row.steps] for row in rows], 0),
        predicted_lengths=stack([[step.length for step in row.steps] for row in rows], 0),
        finish_reasons=[row.finish_reason for row in rows],
    )


def _without(prefix: list[int], ids: list[int]) -> list[int]:
    return ids[len(prefix) :] if ids[: len(prefix)] == prefix else ids


def _token_limit(options: dict[str, Any], forced: int) -> int | None:
    if options["max_new_tokens"] is not None:
        return forced + options["max_new_tokens"]
    if options["max_length"] is None:
        return None
    if options["max_length"] <= forced:
        raise ValueError(f"max_length ({options['max_length']}) leaves no room for decoder_input_ids")
    return options["max_length"] - 1  # it counts the start token


def _process(processors: list[Callable[[Tensor, Tensor], Tensor]], inputs: list[int], scores: Tensor) -> Tensor:
    # Row by row, because rows stand at different positions and padding would mislead a processor.
    ids, scores = torch.tensor([inputs], device=scores.device), scores[None]
    for processor in processors:
        scores = processor(ids, scores)
    return scores[0]


def _run_with_streamer(engine: Engine, row: Row, streamer: Any) -> None:
    # The first put is the prompt, as in the stock loop; `skip_prompt=True` drops it.
    streamer.put(torch.tensor([row.target]))
    sent = 0
    try:
        while engine.step():
            for step in row.steps[sent : row.committed]:
                streamer.put(torch.tensor([step.token]))
            sent = row.committed
    finally:
        streamer.end()

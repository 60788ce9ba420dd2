"""Teaching a pretrained translator to wait where a prefix does not support the next word."""

import torch
from torch import Tensor

from laf_hf.nn.transformer import Transformer
from laf_hf.train.batches import IGNORED_LABEL

_UNREAD_SHARE = 0.75  # attention runs ahead of the word being written, so a half would cut words that are safe


@torch.no_grad()
def supported_labels(network: Transformer, word_starts: Tensor, batch: dict[str, Tensor]) -> Tensor:
    """The batch's labels [B, I], with eos in place of the first word that draws on unread source, and none after it.

    In decoding, eos on an open source is a READ. Trained on the schedule's words alone, a model unlearns that, and
    invents words to keep pace. What a word draws on is told by the model's own attention to the whole source.

    Args:
        word_starts: [V], whether a target id starts a word.
        batch: Whole sources as `input_ids` [B, J], `attention_mask`, and the tokens read as `delays` [B, I].
    """
    config, labels, read = network.config, batch["labels"], batch["delays"]
    sizes = batch["attention_mask"].sum(1, keepdim=True)
    ids = labels.masked_fill(labels == IGNORED_LABEL, config.pad_token_id)
    weights = _attention(network, batch["input_ids"], sizes, ids)
    places = torch.arange(weights.shape[2], device=ids.device)
    weights = weights * (places < sizes[..., None] - 1)  # the end of the sentence soaks up attention
    on_unread = (weights * (places >= read[..., None])).sum(2) > _UNREAD_SHARE * weights.sum(2)

    steps, tag = torch.arange(ids.shape[1], device=ids.device), len(config.target_prefix_ids)
    unsupported = on_unread & (labels != IGNORED_LABEL) & (steps >= tag)
    start_of_word = torch.where(word_starts[ids], steps, 0).cummax(1).values.clamp(min=tag)
    cut = torch.where(unsupported, start_of_word, ids.shape[1]).amin(1, keepdim=True)
    return labels.masked_fill(steps == cut, config.eos_token_id).masked_fill(steps > cut, IGNORED_LABEL)


def _attention(network: Transformer, source: Tensor, sizes: Tensor, target: Tensor) -> Tensor:
    """The attention [B, I, J] with which target [B, I] is written from source [B, J], without dropout."""
    config, was_training = network.config, network.training
    network.eval()
    sources = [ids[:size] for ids, size in zip(source.tolist(), sizes[:, 0].tolist(), strict=True)]
    states, real = network.encode_prefixes(sources)
    inputs = torch.cat((torch.full_like(target[:, :1], config.decoder_start_token_id), target[:, :-1]), dim=1)
    weights = network.alignment(inputs, states, real)
    network.train(was_training)
    return weights[..., len(config.source_prefix_ids) :]

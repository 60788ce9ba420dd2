"""The encoder-decoder network and its parallel pass."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from laf_hf.configuration_laf import LafConfig
from laf_hf.nn.dropout import Dropout
from laf_hf.nn.layers import Layer
from laf_hf.nn.length import LengthPredictor, pseudo_sentence_mask
from laf_hf.nn.positions import positional_encodings


class Transformer(nn.Module):
    """A causal encoder and a decoder, with one embedding for the source, the target and the output."""

    def __init__(self, config: LafConfig) -> None:
        super().__init__()
        self.width = config.d_model
        shape = (config.d_model, config.attention_heads, config.ffn_dim, config.dropout)
        self.embed_tokens = nn.Embedding(config.vocab_size, self.width)
        self.dropout = Dropout(config.dropout)
        self.encoder: Any = nn.ModuleList(Layer(*shape, cross=False) for _ in range(config.encoder_layers))
        self.encoder_norm = nn.LayerNorm(self.width)
        self.decoder: Any = nn.ModuleList(Layer(*shape, cross=True) for _ in range(config.decoder_layers))
        self.decoder_norm = nn.LayerNorm(self.width)
        self.length_head = LengthPredictor(self.width, config.max_source_length) if config.length_aware else None
        self.gradient_checkpointing = False

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        """Token ids [B, T] at positions [B or 1, T] to [B, T, D]."""
        tokens = self.embed_tokens(ids) * self.width**0.5
        return self.dropout(tokens + positional_encodings(positions, self.width).to(tokens.dtype))

    def future_states(self, length: int) -> Tensor:
        """What stands in for unread source in eq. 8, [length, D]."""
        weight = self.embed_tokens.weight
        return positional_encodings(torch.arange(length, device=weight.device), self.width).to(weight.dtype)

    def logits(self, states: Tensor) -> Tensor:
        """Decoder states [..., D] to logits [..., V]."""
        return states @ self.embed_tokens.weight.T

    def encode(self, ids: Tensor) -> Tensor:
        """Right-padded source ids [B, J] to states [B, J, D]. The causal mask hides the padding too."""
        states, mask = self._embed_causally(ids)
        for layer in self.encoder:
            states = self._run(layer, states, mask)
        return self.encoder_norm(states)

    def decode(self, ids: Tensor, source: Tensor, delays: Tensor, lengths: Tensor) -> Tensor:
        """Decoder inputs [B, I] to states [B, I, D], each over its own pseudo full-sentence (eq. 8-9).

        Args:
            source: [B, J, D], encoder states.
            delays, lengths: [B, I], g(i) and L_i in source tokens.
        """
        future = self.future_states(int(torch.where(lengths > delays, lengths, 0).max()))
        memory_mask = pseudo_sentence_mask(delays, lengths, source.shape[1], len(future))
        states, mask = self._embed_causally(ids)
        for layer in self.decoder:
            project = layer.cross_attention.key_value
            memory = torch.cat((project(source), project(future).expand(len(source), -1, -1)), dim=1)
            states = self._run(layer, states, mask, memory, memory_mask)
        return self.decoder_norm(states)

    def _embed_causally(self, ids: Tensor) -> tuple[Tensor, Tensor]:
        positions = torch.arange(ids.shape[1], device=ids.device)[None]
        return self.embed(ids, positions), positions[:, None] <= positions[..., None]

    def _run(self, layer: Layer, *inputs: Tensor) -> Tensor:
        if self.gradient_checkpointing and self.training:
            return checkpoint(layer, *inputs, use_reentrant=False)
        return layer(*inputs)

"""All target positions at once, where the heads choose g(i) themselves."""

import torch
from torch import Tensor

from laf_hf.nn.length import full_lengths
from laf_hf.nn.monotonic import Stops, Walk
from laf_hf.nn.parallel import Pass, encode_causal, prefix_rows
from laf_hf.nn.transformer import Transformer


class MonotonicPass:
    """Source ids [B, J] of sizes [B, 1], encoded once for passes over decoder inputs [B, I].

    Args:
        unit_ends: [B, J], true at the last token of each unit but the final one.
    """

    def __init__(self, network: Transformer, source: Tensor, sizes: Tensor, unit_ends: Tensor, target: Tensor) -> None:
        self.network, self.sizes, self.target = network, sizes, target
        self.task = len(network.config.source_prefix_ids)
        self.states, means = encode_causal(network, source, sizes)
        self.counts = torch.arange(1, source.shape[1] + 1, device=source.device).expand_as(source)
        self.unit_ends = unit_ends | (self.counts >= sizes)
        self.finished = source == network.config.eos_token_id
        self.length_logits = network.length_logits(means)
        guesses = self.counts if self.length_logits is None else self.length_logits.argmax(-1).view_as(source) + 1
        self.predicted = full_lengths(guesses, self.counts, self.finished | (self.counts > sizes))

    def expected(self) -> Pass:
        """The training pass, over all stops. g(i) is eq. 15 for the head that stops furthest."""
        lengths = self.predicted if self.network.config.train_on_predicted_length else self.sizes.expand_as(self.counts)
        states, stops = self._decode(self.sizes, torch.nn.functional.pad(lengths, (self.task, 0)), None)
        furthest = torch.cat([item.alignment.argmax(-1) for item in stops], dim=1).amax(1)
        return self._result(states, stops, furthest + 1 - self.task)

    def decided(self, threshold: float, delays: Tensor | None, lengths: Tensor | None) -> Pass:
        """The pass that decoding makes, within delays [B, I] if given, and with lengths [B, I] or predicted ones."""
        thresholds = torch.full((len(self.sizes),), threshold, device=self.sizes.device)

        def decode(read: Tensor) -> tuple[Tensor, list[Stops]]:
            if lengths is None:
                return self._decode(read, self.predicted.gather(1, read - 1), thresholds)
            return self._decode(read, full_lengths(lengths, read, self.finished.gather(1, read - 1)), thresholds)

        if delays is not None:
            return self._result(*decode(delays), delays)
        # What is read sets L_i, which sways the upper layers' stops. So READ a unit at a time, as a stream does.
        ends_ahead = torch.where(self.unit_ends, self.counts, self.counts.shape[1]).flip(1).cummin(1).values.flip(1)
        delays = ends_ahead[:, :1].expand_as(self.target)
        while True:
            states, stops = decode(delays)
            stalled = torch.stack([item.stalled for item in stops]).any(0) & (delays < self.sizes)
            if not stalled.any():
                return self._result(states, stops, delays)
            further = ends_ahead.gather(1, delays.minimum(self.sizes - 1))
            delays = torch.where(stalled.cumsum(1) > 0, further, delays)

    def _decode(self, read: Tensor, lengths: Tensor, thresholds: Tensor | None) -> tuple[Tensor, list[Stops]]:
        may_stop = torch.nn.functional.pad(self.unit_ends, (self.task, 0))
        walk = Walk(may_stop, read + self.task, lengths + self.task, thresholds)
        return self.network.decode_monotonic(self.target, self.states, walk)

    def _result(self, states: Tensor, stops: list[Stops], delays: Tensor) -> Pass:
        alignment = torch.cat([item.alignment for item in stops], dim=1)[..., self.task :]
        head_delays = (alignment * self.counts[0]).sum(-1)
        energies = torch.cat([item.energies for item in stops], dim=1)[..., self.task :]
        predicted, rows = self.predicted.gather(1, delays - 1), prefix_rows(delays, self.counts.shape[1])
        return Pass(states, delays, predicted, self.length_logits, rows, head_delays, energies)

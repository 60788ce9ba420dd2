"""The decoding step that serves `generate`, streams and evaluation."""

from collections import deque
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from laf_hf.decoding.row import Row, Rules
from laf_hf.nn.incremental import IncrementalTransformer
from laf_hf.nn.transformer import Transformer

LogitsProcessor = Callable[[Row, Tensor], Tensor]


class Engine:
    """Advances up to `slots` rows together. Further rows wait for a slot, and a finished row leaves its own."""

    @torch.inference_mode()
    def __init__(self, network: Transformer, rules: Rules, slots: int, process: LogitsProcessor | None = None) -> None:
        config = rules.config
        self.rules = rules
        self._network = IncrementalTransformer(network, slots)
        self._process = process
        self._banned = list({config.pad_token_id, config.decoder_start_token_id} - {config.eos_token_id})
        self._waiting: deque[Row] = deque()
        self._free = list(range(slots))
        self._rows: dict[int, Row] = {}
        self._encoded = [0] * slots

    def join(self, rows: Iterable[Row]) -> None:
        self._waiting.extend(rows)

    def run(self) -> None:
        """Step until every row has finished or waits for source."""
        while self.step():
            pass

    @torch.inference_mode()
    def step(self) -> bool:
        """Let each row READ, then propose one token to each that can go on. Returns False if none could."""
        while self._waiting and self._free:
            slot = self._free.pop()
            self._network.clear(slot)
            self._rows[slot], self._encoded[slot] = self._waiting.popleft(), 0
        ready = {slot: row for slot, row in self._rows.items() if row.read()}
        if not ready:
            return False
        self._encode(ready)
        for (slot, row), token in zip(ready.items(), self._propose(ready), strict=True):
            row.take(token)
            if row.finish_reason:
                del self._rows[slot]
                self._free.append(slot)
        return True

    def _encode(self, ready: dict[int, Row]) -> None:
        grown = {slot: row for slot, row in ready.items() if len(row.source) > self._encoded[slot]}
        if not grown:
            return
        chunks = [row.source[self._encoded[slot] :] for slot, row in grown.items()]
        lengths = self._network.read(list(grown), chunks, [row.source_finished for row in grown.values()])
        for (slot, row), length in zip(grown.items(), lengths, strict=True):
            row.length, self._encoded[slot] = length, len(row.source)

    def _propose(self, ready: dict[int, Row]) -> list[int]:
        rows = ready.values()
        start = self.rules.config.decoder_start_token_id
        tokens = [row.steps[-1].token if row.steps else start for row in rows]
        logits = self._network.next_logits(list(ready), tokens, [len(row.steps) for row in rows]).float()
        logits[:, self._banned] = -torch.inf
        if self._process is not None:
            logits = torch.stack([self._process(row, scores) for row, scores in zip(rows, logits, strict=True)])
        return logits.argmax(-1).tolist()

"""The decoding step that serves `generate`, streams and evaluation."""

from collections import deque
from collections.abc import Callable, Collection, Iterable

import torch
from torch import Tensor

from laf_hf.decoding.beams import beam_search
from laf_hf.decoding.row import Proposal, Row
from laf_hf.decoding.rules import Rules
from laf_hf.nn.incremental import IncrementalTransformer
from laf_hf.nn.incremental_monotonic import IncrementalMonotonic
from laf_hf.nn.transformer import Transformer
from laf_hf.policies import MMA, Confidence, Full, LocalAgreement, WaitK
from laf_hf.policies.base import check_count
from laf_hf.policies.selection import stop_threshold

LogitsProcessor = Callable[[list[int], Tensor], Tensor]
MAX_BEAMS = 64


def check_beams(num_beams: int) -> None:
    check_count("num_beams", num_beams)
    if num_beams > MAX_BEAMS:
        raise ValueError(f"num_beams must be at most {MAX_BEAMS}, not {num_beams}")


class Engine:
    """Advances up to `slots` rows together. Further rows wait for a slot, and a finished row leaves its own.

    With `slots=None` no row waits, and the slots grow with the most rows that were in flight at once.
    """

    @torch.inference_mode()
    def __init__(
        self,
        network: Transformer,
        rules: Rules,
        slots: int | None,
        num_beams: int = 1,
        process: LogitsProcessor | None = None,
    ) -> None:
        check_beams(num_beams)
        self.rules = rules
        self._grows, slots = slots is None, slots or 1
        self._beam_slots = list(range(slots, slots + num_beams)) if num_beams > 1 else []
        incremental = IncrementalMonotonic if rules.config.monotonic else IncrementalTransformer
        self._network = incremental(network, slots + len(self._beam_slots))
        self._process = process
        self._banned = torch.tensor(rules.banned_ids, dtype=torch.long, device=self._network.device)
        self._starts = torch.tensor(rules.target.boundaries, device=self._network.device) if rules.peeks else None
        self._waiting: deque[Row] = deque()
        self._free = list(range(slots))
        self._rows: dict[int, Row] = {}
        self._encoded: dict[int, int] = {}  # the units that each slot has been given

    @property
    def rows_in_flight(self) -> int:
        return len(self._rows) + len(self._waiting)

    def join(self, rows: Iterable[Row]) -> None:
        self._waiting.extend(rows)

    def leave(self, rows: Collection[Row]) -> None:
        """Drop rows that nobody waits for."""
        self._waiting = deque(row for row in self._waiting if row not in rows)
        for slot in [slot for slot, row in self._rows.items() if row in rows]:
            self._release(slot)

    def run(self) -> None:
        """Step until every row has finished or waits for source."""
        while self.step():
            pass

    @torch.inference_mode()
    def step(self) -> bool:
        """Let each row READ, then propose one token to each that can go on. Returns False if none could."""
        if self._grows and (missing := len(self._waiting) - len(self._free)) > 0:
            self._free += self._network.add_rows(max(missing, len(self._rows) // 2))
        while self._waiting and self._free:
            slot = self._free.pop()
            self._network.clear(slot)
            self._rows[slot], self._encoded[slot] = self._waiting.popleft(), 0
        ready = {slot: row for slot, row in self._rows.items() if row.read()}
        if not ready:
            return False
        self._encode(ready)
        for slot, row in ready.items():
            if self._beam_slots and row.source.finished and not row.is_forced:
                row.complete(beam_search(self._network, row, slot, self._beam_slots, self._constrain))
        if greedy := {slot: row for slot, row in ready.items() if not row.finish_reason}:
            for row, proposal in zip(greedy.values(), self._propose(greedy), strict=True):
                row.take(proposal)
        for slot, row in ready.items():
            if row.finish_reason:
                self._release(slot)
        return True

    def _release(self, slot: int) -> None:
        del self._rows[slot]
        self._free.append(slot)

    def _encode(self, ready: dict[int, Row]) -> None:
        grown = {slot: row for slot, row in ready.items() if row.source.units > self._encoded[slot]}
        if not grown:
            return
        rows = grown.values()
        sources, targets = [row.source.ids for row in rows], [row.target[:-1] for row in rows]
        lengths = self._network.read(list(grown), sources, targets, [row.true_length for row in rows])
        for (slot, row), length in zip(grown.items(), lengths, strict=True):
            row.length, self._encoded[slot] = length, row.source.units
            if isinstance(self._network, IncrementalMonotonic):
                self._network.steer(slot, row.source.unit_ends, stop_threshold(self.rules.config, row.policy))

    def _propose(self, ready: dict[int, Row]) -> list[Proposal]:
        inputs = [row.target for row in ready.values()]
        positions = [len(ids) - 1 for ids in inputs]
        # Only a policy looks at more than the token, and only while the source is open.
        asked = {type(row.policy) for row in ready.values() if not row.source.finished} - {WaitK, Full}
        align = bool(asked - {Confidence, LocalAgreement, MMA})
        logits, attended = self._network.next_logits(list(ready), [ids[-1] for ids in inputs], positions, align)
        logits = self._constrain(logits.float(), inputs, [row.must_start_word for row in ready.values()])
        if not asked:
            return list(map(Proposal, logits.argmax(-1).tolist()))
        tokens, probabilities = logits.argmax(-1, keepdim=True), logits.softmax(-1)
        chosen = probabilities.gather(1, tokens)[:, 0]
        boundaries = torch.ones_like(chosen) if self._starts is None else probabilities @ self._starts.float()
        stalled = self._network.stalled(list(ready))
        return list(map(Proposal, tokens[:, 0].tolist(), chosen.tolist(), boundaries.tolist(), attended, stalled))

    def _constrain(self, scores: Tensor, inputs: list[list[int]], must_start_word: list[bool]) -> Tensor:
        scores.index_fill_(1, self._banned, -torch.inf)
        if self._starts is not None and (rows := [index for index, must in enumerate(must_start_word) if must]):
            scores[rows] = scores[rows].masked_fill(~self._starts, -torch.inf)
        if self._process is not None:
            scores = torch.stack([self._process(ids, row) for ids, row in zip(inputs, scores, strict=True)])
        return scores

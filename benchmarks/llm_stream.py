"""What a source word costs an LLM's stream, with the cache kept across READs and without."""

import argparse
from collections.abc import Callable
from itertools import islice
from statistics import median
from time import perf_counter
from typing import Any
from unittest.mock import patch

from laf_hf import Translator
from laf_hf.backends.causal_lm import CausalLMBackend
from laf_hf.text.files import read_lines

SETTINGS: dict[str, dict[str, Any]] = {"wait-3": {"wait_k": 3}, "stability": {"policy": "stability"}}


class Forgetful(CausalLMBackend):
    """Computes the whole prompt again at each READ. Between READs it has its cache."""

    def _read(self, state: Any, source: Any) -> None:
        state.cache = self.new_cache()
        super()._read(state, source)


def streamed(translator: Translator, line: str, settings: dict[str, Any], backend: Callable) -> tuple[float, str]:
    with patch("laf_hf.runtime.stock.CausalLMBackend", backend):
        began = perf_counter()
        [result] = translator.translate(line, repair=False, guards=False, **settings)
        return perf_counter() - began, result.text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a sentence a line")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--source-lang", default="de")
    parser.add_argument("--target-lang", default="en")
    parser.add_argument("--lines", type=int, default=6)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    translator = Translator.from_pretrained(args.model, source_lang=args.source_lang, target_lang=args.target_lang)
    lines, passes = list(islice(read_lines(args.source), args.lines)), list[int]()
    words = sum(len(line.split()) for line in lines)
    translator.translate(lines[0])  # warms up
    translator.model.get_input_embeddings().register_forward_pre_hook(lambda _, ids: passes.append(ids[0].numel()))
    print("| Setting | Cache | Positions a word | ms a word (range) | Same text |\n|---|---|---:|---:|---:|")
    for name, settings in SETTINGS.items():
        sides = {"Kept": CausalLMBackend, "Dropped at each READ": Forgetful}
        seconds = {side: [0.0] * args.repeats for side in sides}
        positions, texts = dict.fromkeys(sides, 0), {side: dict[str, str]() for side in sides}
        for round_number in range(args.repeats):
            for line in lines:
                for side, backend in sides.items():  # in turns, so that a busy spell hits both alike
                    passes.clear()
                    took, texts[side][line] = streamed(translator, line, settings, backend)
                    seconds[side][round_number] += took
                    positions[side] += sum(passes)
        for side in sides:
            times = [1000 * total / words for total in seconds[side]]
            same = sum(text == texts["Kept"][line] for line, text in texts[side].items())
            time = f"{median(times):.0f} ({min(times):.0f}-{max(times):.0f})"
            computed = positions[side] / args.repeats / words
            print(f"| {name} | {side} | {computed:.1f} | {time} | {same} of {len(lines)} |", flush=True)


if __name__ == "__main__":
    main()

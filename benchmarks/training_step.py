"""The time of a training step under each schedule, against wait-k's, on the same batches.

python benchmarks/training_step.py --source train.de --target train.en [--size tiny]
"""

import argparse
from statistics import median
from time import perf_counter

import torch
from torch import Tensor
from tqdm import trange
from training_races import first_batches

from laf_hf import LafConfig, LafForSimultaneousTranslation
from laf_hf.train.arguments import SIZE_DEFAULTS

SCHEDULES = ("wait-k", "mma-il", "mma-h")


def seconds_a_step(model: torch.nn.Module, optimizer: torch.optim.Optimizer, batches: list[dict[str, Tensor]]) -> float:
    began = perf_counter()
    for batch in batches:
        loss = model(**batch, return_logits=False).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    loss.item()  # waits for a GPU
    return (perf_counter() - began) / len(batches)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--size", choices=SIZE_DEFAULTS, default="tiny")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--batches", type=int, default=8)
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()

    tokenizer, batches = first_batches(args.source, args.target, args.size, args.batches)
    batches = [{name: tensor.to(args.device) for name, tensor in batch.items()} for batch in batches]

    print(f"{args.size} on {args.device}, {torch.get_num_threads()} threads: median (range) of {args.repeats} rounds")
    for length_aware in (True, False):
        runs = {}
        for schedule in SCHEDULES:
            settings = {"vocab_size": len(tokenizer), "schedule": schedule, "length_aware": length_aware}
            config = LafConfig.from_size(args.size, gated_future=False, **settings)
            model = LafForSimultaneousTranslation(config).to(args.device).train()
            model.mark_words(tokenizer)
            runs[schedule] = model, torch.optim.AdamW(model.parameters(), fused=True)
        # The schedules take turns, so that a busy spell hits all alike. The first round warms up.
        _, *rounds = (
            {schedule: seconds_a_step(*run, batches) for schedule, run in runs.items()}
            for _ in trange(1 + args.repeats, leave=False, disable=None)
        )
        for schedule in SCHEDULES:
            ratios = [times[schedule] / times["wait-k"] for times in rounds]
            name = schedule + " + LAF" * length_aware
            time = median(times[schedule] for times in rounds)
            print(f"{name:<13}{1000 * time:6.0f} ms  {median(ratios):.2f}x ({min(ratios):.2f}-{max(ratios):.2f})")


if __name__ == "__main__":
    main()

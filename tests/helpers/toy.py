"""A toy language pair (number words, one for one), and small models for it."""

import functools
import os
import random
import socket
import subprocess
import sys
from pathlib import Path

import torch

from helpers import fake
from laf_hf import LafConfig, LafForSimultaneousTranslation, Translator
from laf_hf.text.tokenizer import train_tokenizer

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests" / "checkpoints" / "format-1"
FORMAT_2 = FORMAT_1.with_name("format-2")
GERMAN = ["null", "eins", "zwei", "drei", "vier", "fünf", "sechs", "sieben", "acht", "neun"]
ENGLISH = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
SHAPE = {"d_model": 32, "ffn_dim": 64, "attention_heads": 2, "encoder_layers": 2, "decoder_layers": 2}
TRAIN_FLAGS = [
    *(f"--{name}={value}" for name, value in SHAPE.items()),
    *("--vocab-size=300", "--max-source-length=48", "--disable-tqdm=true", "--use-cpu=true"),
]


def pairs(count, seed=0, longest=8):
    rng = random.Random(seed)
    numbers = [rng.choices(range(10), k=rng.randint(1, longest)) for _ in range(count)]
    return [(" ".join(GERMAN[n] for n in row), " ".join(ENGLISH[n] for n in row)) for row in numbers]


def write_corpus(folder, rows, split="train"):
    flags = []
    for side, name in enumerate(("source", "target")):
        path = folder / f"{split}.{name}"
        path.write_text("".join(row[side] + "\n" for row in rows), encoding="utf-8")
        flags += [f"--{split}-{name}", str(path)]
    return flags


@functools.cache
def tokenizer():
    """Small enough that most words take several pieces."""
    return train_tokenizer([text + "." for pair in pairs(100) for text in pair], vocab_size=290)


def model(seed=0, **settings):
    """Random weights, large enough for the output to depend on the source. The future is as in eq. 8, with no gate."""
    torch.manual_seed(seed)
    config = LafConfig(**{"vocab_size": len(tokenizer()), "dropout": 0, "gated_future": False, **SHAPE, **settings})
    result = LafForSimultaneousTranslation(config).eval()
    result.mark_words(tokenizer())
    with torch.no_grad():
        for parameter in result.parameters():
            parameter.add_(torch.randn_like(parameter), alpha=0.25)
        # Favour word ends, or a random model would write one endless word.
        result.get_input_embeddings().weight[result.word_ends] *= 1.5
        if config.length_aware:
            result.model.length_head.output.weight[40:] = 0
        if result.model.future_gate is not None:
            result.model.future_gate.gates.abs_()  # a negative one would be shut
    return result


def translator(**settings):
    return Translator(model(**settings), tokenizer())


@functools.cache
def terse_translator(**settings):
    """Shared by the examples of property tests, so it must not be changed."""
    return translator(max_length_ratio=1, max_length_margin=3, **settings)


def batch(sources, targets=None, using=None):
    using = using or tokenizer()
    encoded = dict(using(sources, padding=True, return_tensors="pt"))
    if targets is not None:
        labels = using(targets, padding=True, return_tensors="pt")["input_ids"]
        encoded["labels"] = labels.masked_fill(labels == using.pad_token_id, -100)
    return encoded


def feed(stream, sentence):
    """Push one word at a time, the last as final. Returns the committed words."""
    words = sentence.split()
    return [item for n, word in enumerate(words, start=1) for item in stream.push(word, final=n == len(words))]


class Script:
    """A logits processor that makes the model propose `ids`, and then the end of the sentence."""

    def __init__(self, ids):
        self.ids = [*ids, tokenizer().eos_token_id]

    def __call__(self, written, scores):
        forced = torch.full_like(scores, -torch.inf)
        forced[:, self.ids[written.shape[1] - 1]] = 0
        return forced


def scripted(monkeypatch, ids, **settings):
    """A translator whose backend proposes `ids`, whatever the source."""
    fake.install(monkeypatch, ids)
    return translator(**settings)


def ids_of(text):
    return tokenizer()(text, add_special_tokens=False)["input_ids"]


def python(code, *arguments, **options):
    """Run `code` in a new process and return what it prints."""
    command = [sys.executable, "-c", code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, timeout=200, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def launch(*arguments):
    """`accelerate launch` with two CPU processes. (With `--cpu` it would start only one.)"""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "accelerate.commands.launch", "--config_file", "training/accelerate/two-cpus.yaml"]
    command += ["--main_process_port", port, *arguments]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    done = subprocess.run(list(map(str, command)), cwd=ROOT, env=environment, capture_output=True, timeout=250)
    assert done.returncode == 0, done.stderr.decode()[-3000:]


def encoded(model, ids):
    """The states of one unpadded source."""
    return model.model.encode_ids(ids, ids >= 0)[0]

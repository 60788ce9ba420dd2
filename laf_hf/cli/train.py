"""`laf train`."""

from laf_hf.train.arguments import parse_arguments
from laf_hf.train.run import train


def run(argv: list[str]) -> None:
    train(parse_arguments(argv))

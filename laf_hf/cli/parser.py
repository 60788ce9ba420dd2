"""The flags that the decoding commands share."""

import argparse
from typing import NoReturn


class ModelParser(argparse.ArgumentParser):
    """Has `--model` and `--device`, and raises on a mistake instead of printing its usage."""

    def __init__(self, command: str, description: str | None) -> None:
        super().__init__(prog=f"laf {command}", description=description, allow_abbrev=False)
        self.add_argument("--model", help="a folder or a Hub id (default: the bundled German-English model)")
        self.add_argument("--device", help="where to run, such as cuda (default: cpu)")

    def error(self, message: str) -> NoReturn:
        raise ValueError(message)

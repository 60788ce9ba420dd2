"""The entry point: picks the command, and turns a user's mistake into one line. Any other error gets its traceback."""

import logging
import os
import sys
from importlib import import_module

from huggingface_hub.errors import HFValidationError, StrictDataclassError
from torch import distributed
from transformers.utils import logging as transformers_logging

from laf_hf.errors import InputError
from laf_hf.version import __version__

_COMMANDS = {
    "translate": "Translate a file, or standard input as it arrives",
    "caption": "Caption a recording or a microphone, in several languages",
    "serve": "Serve live streams over WebSocket, and rooms for an audience",
    "convert": "Save a pretrained translator as a laf-hf model",
    "adapt": "Teach a translator to stream better at the same lag, from source text alone",
    "train": "Train a model from flags or a YAML recipe",
    "train-punctuator": "Learn to restore case and punctuation in a language's bare text",
    "train-segmenter": "Learn only where the sentences of bare text end, in a minute",
    "evaluate": "Score quality and lag against references",
    "score": "Score logs again, compare them, or draw their curves",
    "analyze": "Report on position bias and length prediction",
    "study": "Train and score a set of recipes, and compare them at equal lag",
}


def main(argv: list[str] | None = None) -> int:
    """Run `laf COMMAND ...` and return its exit status."""
    command, *rest = (sys.argv[1:] if argv is None else argv) or ["--help"]
    if command in ("-h", "--help"):
        listing = "".join(f"  {name:<17} {text}\n" for name, text in _COMMANDS.items())
        print(f"usage: laf COMMAND [--help] ...\n\n{listing}", end="")
        return 0
    if command == "--version":
        print(f"laf-hf {__version__}")
        return 0
    logging.basicConfig(format="%(message)s")
    logging.getLogger("laf_hf").setLevel(logging.INFO)
    transformers_logging.disable_progress_bar()  # one for each read or write of the weights, however small
    try:
        if command not in _COMMANDS:
            raise InputError(f"unknown command {command!r}; choose from {', '.join(_COMMANDS)}")
        # Imported late, so that translating does not wait for the training libraries.
        import_module(f"laf_hf.cli.{command.replace('-', '_')}").run(rest)
    except BrokenPipeError:
        # The reader has left, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except (InputError, OSError, ImportError, StrictDataclassError, HFValidationError) as error:
        print(f"laf: error: {_one_line(error)}", file=sys.stderr)
        return 2
    except Exception:
        logging.getLogger(__name__).exception("laf: this is a fault in laf-hf, or in a class of your own:")
        return 1
    if distributed.is_available() and distributed.is_initialized():
        distributed.destroy_process_group()  # or its threads may abort the process while Python exits
    return 0


def _one_line(error: BaseException) -> str:
    if isinstance(error, StrictDataclassError) and error.__cause__:
        error = error.__cause__
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    return " ".join(str(error).split())

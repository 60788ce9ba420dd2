import functools
import gc
import os
import runpy
import tempfile
from pathlib import Path

# Before any Hugging Face import, and inherited by subprocesses: an empty cache, and one thread for tiny tensors.
_HOME = tempfile.TemporaryDirectory(prefix="laf-tests-")
os.environ |= {"HF_HOME": _HOME.name, "OMP_NUM_THREADS": "1", "TOKENIZERS_PARALLELISM": "false"}
_STARTUP = Path(__file__).parent / "helpers" / "startup"
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(_STARTUP)]))
runpy.run_path(_STARTUP / "sitecustomize.py")

import pytest  # noqa: E402
from helpers import originals, toy  # noqa: E402
from huggingface_hub import hf_hub_download  # noqa: E402
from hypothesis import settings  # noqa: E402

from laf_hf import Translator  # noqa: E402
from laf_hf.cli.main import main  # noqa: E402

_HUB_CACHE = toy.ROOT / ".venv" / "hub"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each collection that `Trainer` asks for walks through all that was imported


@pytest.fixture(scope="session")
def tokenizer():
    return toy.tokenizer()


@pytest.fixture(scope="session")
def bundled():
    return Translator.from_pretrained()


@pytest.fixture(scope="session")
def learned():
    """A model that knows the toy task."""
    return Translator.from_pretrained(toy.FORMAT_1)


@pytest.fixture(scope="session")
def pretrained(tmp_path_factory):
    """Gives the folder of a small random model of the named family."""
    return functools.cache(functools.partial(originals.save, root=tmp_path_factory.mktemp("pretrained")))


def downloaded(model, *more):
    try:
        for name in ("config", "generation_config", "tokenizer", "tokenizer_config", *more):
            hf_hub_download(model, f"{name}.json", cache_dir=_HUB_CACHE)
        return Path(hf_hub_download(model, "model.safetensors", cache_dir=_HUB_CACHE)).parent
    except OSError as error:
        pytest.skip(f"the Hub is out of reach: {error}")


@pytest.fixture(scope="session")
def t5_small():
    return downloaded("google-t5/t5-small")


@pytest.fixture(scope="session")
def t5_to_german(t5_small):
    return Translator.from_pretrained(t5_small, target_lang="de")


@pytest.fixture(scope="session")
def smollm2():
    return downloaded("HuggingFaceTB/SmolLM2-135M-Instruct")


@pytest.fixture(scope="session")
def whisper_tiny():
    return downloaded("openai/whisper-tiny", "preprocessor_config")


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """The flags for a small toy corpus."""
    return toy.write_corpus(tmp_path_factory.mktemp("corpus"), toy.pairs(60))


@pytest.fixture
def laf(capsys):
    """Run the command in this process, expecting success. Returns its standard output."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return run


@pytest.fixture
def refused(capsys):
    """Run the command, expecting a refusal. Returns the one line that explains it."""

    def run(*arguments):
        status = main([str(argument) for argument in arguments])
        errors = capsys.readouterr().err
        assert status == 2
        assert errors.splitlines()[-1].startswith("laf: error: ") and "Traceback" not in errors
        return errors.splitlines()[-1]

    return run

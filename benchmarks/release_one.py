"""Release 1, taken from this clone's history, in a process of its own. Run as a script, this is that process."""

import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

_COMMIT = "811ebeb"


@cache
def _checkout() -> TemporaryDirectory:
    folder = TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", _COMMIT, "laf_hf"], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def started(*arguments: str) -> subprocess.Popen:
    """Python with these arguments, in which `laf_hf` is release 1."""
    environment, command = os.environ | {"PYTHONPATH": _checkout().name}, [sys.executable, "-P", *arguments]
    return subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


class OldStream:
    def __init__(self, model: str) -> None:
        self._process = started(__file__, model)

    def __call__(self, sentences: list[str]) -> list[str]:
        print(json.dumps(sentences), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())


if __name__ == "__main__":
    from laf_hf import Translator

    stream = Translator.from_pretrained(sys.argv[1], target_lang="de", quantize="int8").stream(segmentation="manual")
    for line in sys.stdin:
        texts = []
        for words in map(str.split, json.loads(line)):
            pushes = [stream.push(word, number == len(words)) for number, word in enumerate(words, start=1)]
            texts.append(" ".join(word.text for push in pushes for word in push))
        print(json.dumps(texts), flush=True)

"""Real servers on loopback. The oracle is the same model in our own process.

`transformers serve` is always there. The others are tested where `ollama`, `llama-server` or `vllm` is on the path.
"""

import functools
import os
import subprocess
import sys

import pytest
import torch
from helpers import stock, toy
from helpers.llm_servers import free_port, program, running
from helpers.originals import ALONE
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import PreTrainedTokenizerFast

from laf_hf import Translator
from laf_hf.policies import Action, Policy

PAIR = {"source_lang": "de", "target_lang": "en"}
SOURCE = "Ein Mann schläft im Park."


class Noting(Policy):
    needs = ("probability",)

    def __init__(self):
        self.seen = []

    def decide(self, progress):
        self.seen.append(progress.draft[-1].probability)
        return Action.WRITE if progress.written < progress.read - 1 else Action.READ


@functools.cache
def here(folder):
    translator = Translator.from_pretrained(folder, **PAIR)
    translator.config.gives_attention = False  # so that terms and numbers are placed alike
    return translator


@pytest.fixture(scope="module")
def transformers_serve(tmp_path_factory):
    port = free_port()
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", "--host=127.0.0.1", f"--port={port}"]
    log = tmp_path_factory.mktemp("transformers") / "log"
    with running([*command, "--device=cpu", "--dtype=float32"], port, log, HF_HUB_OFFLINE="1") as url:
        yield url


@pytest.fixture(scope="module")
def word_pieces(tmp_path_factory):
    """A random model whose tokenizer adds a start token and drops a first space, as Llama 2's and EuroLLM's do.

    Each text has one spelling in tokens, so a server that takes text sees the ids that we do.
    """
    special = ["<eos>", "<bos>", "<unk>", "<start_of_turn>", "<end_of_turn>"]
    pieces = [*special, ",", "!", *(f"▁{word}" for word in ["a", "user", "model", *toy.GERMAN, *toy.ENGLISH])]
    inner = Tokenizer(models.WordLevel({piece: index for index, piece in enumerate(pieces)}, "<unk>"))
    inner.add_special_tokens(special)
    inner.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()])
    inner.decoder = decoders.Metaspace()
    inner.post_processor = processors.TemplateProcessing(single="<bos> $A", special_tokens=[("<bos>", 1)])
    template = "<bos><start_of_turn>user {{ messages[0].content }}<end_of_turn><start_of_turn>model"
    tokens = {"eos_token": "<eos>", "bos_token": "<bos>", "unk_token": "<unk>"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=inner, chat_template=template, **tokens)
    model, _ = stock.llm("llama", tokenizer)
    with torch.no_grad():
        model.lm_head.weight[5] = 1.1 * model.lm_head.weight[10:30].roll(1, 1)[4]  # commas try to lengthen a word
    model.generation_config.update(do_sample=True, temperature=5.0, repetition_penalty=2.0)
    folder = tmp_path_factory.mktemp("word-pieces")
    stock.translator(model, tokenizer, prompt="a {source}", **PAIR).save_pretrained(folder)
    return folder


@pytest.mark.download
def test_transformers_serve_gives_smollm2s_words(transformers_serve, smollm2):
    served = Translator.from_pretrained(smollm2, base_url=transformers_serve, **PAIR)
    assert served.runtime.server.name == "transformers serve"
    [result] = served.translate("Ein Mann schläft.", wait_k=2)
    assert [result] == here(smollm2).translate(result.source, wait_k=2) and result.delays[0] == 2
    with pytest.raises(ValueError, match="'confidence' needs the probability of each word, which the model's server"):
        served.stream(policy="confidence")


@pytest.mark.parametrize(
    "setting", [{"wait_k": 1, "glossary": {"drei": "Trio"}}, {"policy": "local-agreement", **ALONE}]
)
def test_first_spaces_start_tokens_and_sampling_defaults_change_no_word(transformers_serve, word_pieces, setting):
    served = Translator.from_pretrained(word_pieces, base_url=transformers_serve)
    lines = [source for source, _ in toy.pairs(4, longest=5)]
    expected = here(word_pieces).translate(lines, **setting)
    assert served.translate(lines, **setting) == expected
    assert any("," in result.text for result in expected)


@pytest.fixture(scope="module")
def ollama(smollm2, tmp_path_factory):
    """Its address, and the GGUF file that it has made. The model's defaults are far from greedy."""
    folder = tmp_path_factory.mktemp("ollama")
    port = free_port()
    environment = {"HOME": str(folder), "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": "1"}
    with running([program("ollama"), "serve"], port, folder / "log", **environment) as url:
        for file in smollm2.iterdir():
            os.link(file.resolve(), folder / file.name)  # it follows no symbolic link
        defaults = "".join(f"PARAMETER {line}\n" for line in ("temperature 3", "repeat_penalty 2", "num_thread 1"))
        (folder / "Modelfile").write_text(f"FROM .\n{defaults}")
        subprocess.run(["ollama", "create", "smol"], cwd=folder, env=os.environ | environment, check=True)
        blobs = (folder / ".ollama" / "models" / "blobs").iterdir()
        yield url, max(blobs, key=lambda blob: blob.stat().st_size)


@pytest.fixture(scope="module", params=["Ollama", "llama.cpp", "vLLM"])
def other_server(request, smollm2, tmp_path_factory):
    port = free_port()
    place = ["--host", "127.0.0.1", "--port", port]
    if request.param == "Ollama":
        yield request.param, request.getfixturevalue("ollama")[0]
        return
    if request.param == "llama.cpp":
        command = [program("llama-server"), "-m", request.getfixturevalue("ollama")[1], "-t", 1, "-c", 2048]
        command += ["--temp", 3, "--repeat-penalty", 2]
    else:
        command = [program("vllm"), "serve", smollm2, "--dtype=float32", "--enforce-eager", "--max-model-len=2048"]
        command += ["--override-generation-config", '{"temperature": 3, "repetition_penalty": 2}']
    log = tmp_path_factory.mktemp("server") / "log"
    with running([*command, *place], port, log, VLLM_NO_USAGE_STATS="1", HF_HUB_OFFLINE="1") as url:
        yield request.param, url


@pytest.mark.download
def test_the_other_servers_give_smollm2s_words_and_probabilities(other_server, smollm2):
    name, url = other_server
    served = Translator.from_pretrained(smollm2, base_url=url, **PAIR)
    assert served.runtime.server.name == name
    ours, theirs = Noting(), Noting()
    assert served.translate(SOURCE, policy=theirs) == here(smollm2).translate(SOURCE, policy=ours)
    assert ours.seen and theirs.seen == pytest.approx(ours.seen, abs=0.03)
    assert served.translate(SOURCE) == here(smollm2).translate(SOURCE, policy="local-agreement")


@pytest.mark.download
def test_a_server_with_another_tokenizer_is_refused(other_server, word_pieces):
    with pytest.raises(ValueError, match="does not have the tokenizer of"):
        Translator.from_pretrained(word_pieces, base_url=other_server[1])

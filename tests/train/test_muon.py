import json

import pytest
import torch
from helpers import toy
from transformers import TrainingArguments

from laf_hf.train.arguments import parse_arguments
from laf_hf.train.muon import Muon, orthogonalised

TRAIN = ["train", *toy.TRAIN_FLAGS, "--batch-tokens=200"]


@pytest.mark.parametrize("shape", [(32, 32), (16, 64), (64, 16)])
@pytest.mark.parametrize("scale", [1e-8, 1, 1e6])
def test_matrices_come_near_the_orthogonal_factor_of_their_svd(shape, scale):
    torch.manual_seed(0)
    matrices = torch.randn(5, *shape)
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    found = orthogonalised(scale * matrices)
    assert torch.cosine_similarity(found.flatten(1), (left @ right).flatten(1)).min() > 0.95
    assert torch.linalg.svdvals(found).max() < 1.25
    torch.testing.assert_close(found[2], orthogonalised(matrices[2:3])[0], atol=1e-4, rtol=0)


def test_muon_takes_the_layers_matrices_and_the_rest_step_as_under_adamw(tmp_path):
    ours, theirs = toy.model(), toy.model()
    before = {name: weight.detach().clone() for name, weight in ours.named_parameters()}
    args = TrainingArguments(tmp_path, learning_rate=0.01, weight_decay=0.1, use_cpu=True)
    still = "model.encoder.0.ffn_in.weight"
    for model in (ours, theirs):
        torch.manual_seed(0)
        for name, weight in model.named_parameters():
            weight.grad = torch.randn_like(weight) * (name != still)
    gradients = {name: weight.grad.clone() for name, weight in ours.named_parameters()}
    Muon(ours, list(before), args).step()
    torch.optim.AdamW(theirs.parameters(), lr=0.01, weight_decay=0.1).step()
    for name, weight in ours.named_parameters():
        if weight.ndim == 2 and name.startswith(("model.encoder.", "model.decoder.")) and name != still:
            step = (before[name] * 0.999 - weight) / 0.01
            torch.testing.assert_close(step.square().mean(1).sqrt(), torch.full([len(step)], 0.2), atol=1e-3, rtol=0)
            assert torch.cosine_similarity(step.flatten(), gradients[name].flatten(), 0) > 0.7
        else:
            torch.testing.assert_close(weight, theirs.get_parameter(name))


@pytest.mark.parametrize(
    ("flags", "muon"),
    [
        ([], True),
        (["--muon=false"], False),
        (["--optim=adafactor"], False),
        (["--size=small"], False),
        (["--size=small", "--muon"], True),
        (["--model=other"], False),
    ],
)
def test_muon_is_the_default_for_a_new_tiny_model_alone(tmp_path, flags, muon):
    assert parse_arguments([*flags, "--output-dir", str(tmp_path)]).run.muon == muon


def test_muon_and_another_optimiser_are_refused(refused, corpus, tmp_path):
    assert "--optim" in refused(*TRAIN, *corpus, "--muon", "--optim=sgd", "--output-dir", tmp_path)


def test_a_run_whose_record_names_no_optimiser_resumes_under_adamw(laf, refused, corpus, tmp_path):
    command = [*TRAIN, *corpus, "--max-steps=4", "--save-steps=2"]
    laf(*command, "--muon=false", "--output-dir", tmp_path / "whole")
    path = tmp_path / "whole" / "checkpoint-2" / "laf_run.json"
    path.write_text(json.dumps({name: value for name, value in json.loads(path.read_text()).items() if name != "muon"}))
    resume = [*command, "--resume-from-checkpoint", path.parent, "--output-dir", tmp_path / "resumed"]
    assert "--muon is True" in refused(*resume, "--muon")
    laf(*resume)
    assert len({(tmp_path / name / "model.safetensors").read_bytes() for name in ("whole", "resumed")}) == 1

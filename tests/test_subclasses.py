"""docs/changing-the-model.md, and that no checkpoint runs as another class in silence."""

import importlib
import json
import re
import shlex
import sys

import pytest
import torch
import yaml
from helpers import toy
from helpers.originals import ALONE
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForSeq2SeqLM

from laf_hf import LafForSimultaneousTranslation, Translator
from laf_hf.evaluation import evaluate
from laf_hf.loading.checkpoints import named_model_class
from laf_hf.nn import Transformer
from laf_hf.train.study.plan import read_study

PAGE = (toy.ROOT / "docs" / "changing-the-model.md").read_text(encoding="utf-8")
PAIRS = toy.pairs(4, seed=1, longest=4)


class Backwards(Transformer):
    def decode(self, *arguments):
        return -super().decode(*arguments)


class Louder(Transformer):
    def encode(self, *arguments):
        return 3 * super().encode(*arguments)


class Blank(Transformer):
    def fill_future(self, positions):
        return 0 * super().fill_future(positions)


class BackwardsModel(LafForSimultaneousTranslation):
    network_class = Backwards


class Waves(Transformer):
    def __init__(self, config):
        super().__init__(config)
        self.register_buffer("rates", torch.linspace(1, 2, config.d_model), persistent=False)
        self.height = torch.nn.Parameter(torch.full((config.d_model,), 3.0))
        self.phase = torch.arange(config.d_model)


class WavesModel(LafForSimultaneousTranslation):
    network_class = Waves


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.delitem(sys.modules, "learned", raising=False)
    (tmp_path / "learned.py").write_text(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL)[0])
    importlib.invalidate_caches()
    for split, pairs in (("train", toy.pairs(40)), ("test", PAIRS)):
        for side, language in enumerate(("de", "en")):
            (tmp_path / f"{split}.{language}").write_text("".join(pair[side] + "\n" for pair in pairs))
    return tmp_path


def test_the_how_to_goes_from_a_subclass_to_its_curve(laf, refused, project):
    [block] = re.findall(r"```bash\n(.*?)```", PAGE, re.DOTALL)
    train, score = (shlex.split(line)[1:] for line in block.replace("\\\n", " ").splitlines())
    train += [*toy.TRAIN_FLAGS, "--logging-steps=1"]
    laf(*train, "--max-steps=2")
    laf(*train, "--max-steps=3", "--resume-from-checkpoint=true")
    log = json.loads((project / "learned-model" / "trainer_state.json").read_text())["log_history"][0]
    assert log["offset_loss"] > 0
    assert log["loss"] == pytest.approx(log["translation_loss"] + log["length_loss"] + log["offset_loss"], abs=1e-4)
    assert "must be given as model" in (project / "learned-model" / "README.md").read_text()

    laf(*score)
    own = Translator.from_pretrained("learned-model", model_class=sys.modules["learned"].Model)
    row = json.loads((project / "scores" / "scores.json").read_text())[0]
    assert row["chrF"] == evaluate(own, *zip(*PAIRS, strict=True), wait_k=1)["chrF"]
    assert "saved by the class Model" in refused(score[0], *score[3:])
    assert "saved by the class Model" in refused(*train[:1], *train[3:7], "--model=learned-model", "--output-dir=o")
    assert "your own class" in refused(*score, "--quantize=int8")
    with pytest.raises(ValueError, match="--model-class"):
        AutoModelForSeq2SeqLM.from_pretrained("learned-model")


def test_a_subclass_starts_from_a_plain_model(laf, project):
    data = "--train-source=train.de", "--train-target=train.en", "--max-steps=1", "--learning-rate=0"
    laf("train", "--model-class=learned:Model", "--model", toy.FORMAT_1, *data, "--output-dir=out")
    weights = sys.modules["learned"].Model.from_pretrained("out").state_dict()
    assert weights.pop("model.offsets.weight").any()
    torch.testing.assert_close(weights, LafForSimultaneousTranslation.from_pretrained(toy.FORMAT_1).state_dict())


def test_a_study_trains_again_when_the_class_is_edited(project):
    study = {"output_dir": "out", "recipe": {"train_source": "train.de", "train_target": "train.en"}}
    study |= {"tests": {"t": {"source": "test.de", "reference": "test.en"}}}
    study |= {"systems": {"Plain": None, "Own": {"model_class": "learned:Model"}}}
    (project / "study.yaml").write_text(yaml.safe_dump(study, sort_keys=False))

    def runs():
        return [system.all_runs[0] for system in read_study(project / "study.yaml", None, {}).systems]

    plain, own = runs()
    assert yaml.safe_load(own.write_recipe().read_text())["model_class"] == "learned:Model"
    with open("learned.py", "a") as file:
        file.write("LearnedFuture.scale = 2\n")
    assert [run in (plain, own) for run in runs()] == [True, False]


@pytest.mark.parametrize("schedule", ["wait-k", "mma-il"])
@pytest.mark.parametrize("network", [Backwards, Louder, Blank])
def test_training_and_decoding_both_use_an_override(network, schedule):
    model = toy.model(schedule=schedule)
    batch = toy.batch(["eins zwei drei vier"])
    options = {"wait_k": 1, "max_new_tokens": 8, "return_dict_in_generate": True, "output_scores": True}
    plain = model.generate(**batch, **options)
    model.model.__class__ = network
    out = model.generate(**batch, **options)
    replay = model(**batch, decoder_input_ids=out.sequences[:, :-1], delays=out.delays)
    assert not torch.allclose(out.scores[0], plain.scores[0], atol=1e-2)
    torch.testing.assert_close(torch.stack(out.scores, 1)[..., 2:], replay.logits[..., 2:], atol=1e-4, rtol=0)


def test_a_class_gets_its_own_score_and_never_the_log_or_the_graph_of_another(tmp_path, caplog):
    def score(**options):
        translator = Translator.from_pretrained(toy.FORMAT_1, **options)
        return evaluate(translator, *zip(*PAIRS, strict=True), output_dir=tmp_path, **ALONE)["chrF"]

    assert score(model_class=BackwardsModel) < 50 < score()
    assert "was saved by LafForSimultaneousTranslation, and runs as BackwardsModel" in caplog.text


def test_a_swapped_network_is_refused_too_and_a_config_imports_nothing(tmp_path):
    translator = toy.translator()
    translator.model.model.__class__ = Blank
    translator.save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="saved by the class Blank"):
        Translator.from_pretrained(tmp_path)
    config = json.loads((tmp_path / "config.json").read_text()) | {"architectures": ["this:Model"]}
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(ValueError, match="saved by the class this:Model"):
        Translator.from_pretrained(tmp_path)
    assert "this" not in sys.modules


def test_what_a_checkpoint_does_not_hold_gets_the_values_of_init(tmp_path):
    model = WavesModel.from_pretrained(toy.FORMAT_1)
    assert model.model.height.tolist() == [3] * 32
    model.model.height.data.fill_(5)
    model.save_pretrained(tmp_path)
    again = WavesModel.from_pretrained(tmp_path).model
    assert again.height.tolist() == [5] * 32
    for network in (model.model, again):
        assert torch.equal(network.rates, torch.linspace(1, 2, 32)) and network.phase.tolist() == list(range(32))


def test_a_class_of_the_same_name_counts_only_if_it_is_the_same_code(project, caplog):
    code = (project / "learned.py").read_text()
    (project / "copied.py").write_bytes(code.replace("\n", "\r\n").encode())
    (project / "negated.py").write_text(code.replace("+ self.offsets", "- self.offsets"))
    learned, copied, negated = (named_model_class(f"{name}:Model") for name in ("learned", "copied", "negated"))
    learned.from_pretrained(toy.FORMAT_1).save_pretrained("saved")
    assert "was saved by LafForSimultaneousTranslation, and runs as Model" in caplog.text
    caplog.clear()
    learned.from_pretrained("saved")
    copied.from_pretrained("saved")
    assert "saved" not in caplog.text
    with pytest.raises(ValueError, match="module learned, and Model in negated is other code"):
        negated.from_pretrained("saved")
    (project / "learned.py").write_text(code + "LearnedFuture.scale = 2\n")
    learned.from_pretrained("saved")
    assert "learned has changed since it saved" in caplog.text


def test_an_adapter_does_not_lose_the_class_that_it_was_trained_on(tmp_path):
    model = BackwardsModel.from_pretrained(toy.FORMAT_1)
    get_peft_model(model, LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["query"])).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="does not name its base"):
        Translator.from_pretrained(tmp_path)


@pytest.mark.parametrize(("name", "cause"), [("absent:Model", "cannot import"), ("json:JSONDecoder", "not a subclass")])
def test_a_wrong_class_is_named(refused, name, cause):
    assert cause in refused("translate", "--model-class", name, __file__)

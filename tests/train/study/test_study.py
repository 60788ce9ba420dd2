import json
import shutil

import pytest
import torch
import yaml
from helpers import toy
from helpers.originals import ALONE

from laf_hf import Translator
from laf_hf.cli.main import main
from laf_hf.evaluation import evaluate
from laf_hf.evaluation.simulation import Simulation
from laf_hf.policies import WaitK
from laf_hf.train.study.plan import read_study

SYSTEMS = {
    "Plain": {"recipe": {"length_aware": False}, "wait_k": [1, 2, 3], "seeds": [1, 2]},
    "LAF": {"wait_k": [1, 3], "baseline": "Plain"},
    "Oracle LAF": {"wait_k": [1, 3], "true_length": True, "baseline": "LAF"},
}


def write_study(folder, systems=SYSTEMS, **entries):
    train, test = toy.write_corpus(folder, toy.pairs(300)), toy.write_corpus(folder, toy.pairs(30, seed=1), "test")
    recipe = toy.SHAPE | {"train_source": train[1], "train_target": train[3], "vocab_size": 400, "policy": "multipath"}
    recipe |= {"max_steps": 80, "save_steps": 40, "batch_tokens": 300, "learning_rate": 0.01, "use_cpu": True}
    study = {"output_dir": str(folder / "out"), "recipe": recipe, "seeds": 1, "systems": systems}
    study["tests"] = {"toy": {"source": test[1], "reference": test[3]}}
    (folder / "study.yaml").write_text(yaml.safe_dump(study | entries, sort_keys=False))
    return folder / "study.yaml"


def folders(path, **flags):
    return [run.folder.name for system in read_study(path, None, flags).systems for run in system.all_runs]


def test_a_study_runs_resumes_and_agrees_with_laf_evaluate(laf, tmp_path, monkeypatch):
    study, out = write_study(tmp_path), tmp_path / "out"
    printed = laf("study", study, "--jobs", 2)
    assert printed.strip() == (out / "results.md").read_text().strip()
    assert (out / "toy.png").read_bytes().startswith(b"\x89PNG")
    results = (out / "results.json").read_text()
    plain, with_laf, oracle = json.loads(results)["toy"]["systems"]
    assert len(list((out / "models").iterdir())) == 3  # the oracle shares its model

    first, second = (run["BLEU"] for run in plain["settings"][2]["runs"])
    assert first != second
    assert plain["settings"][2]["BLEU_sd"] == pytest.approx(abs(first - second) / 2**0.5)
    assert with_laf["gain_low"] < with_laf["gain"] < with_laf["gain_high"] and "gain" not in plain
    assert f"{with_laf['gain']:+.2f}" in printed and oracle["baseline"] == "LAF"

    [run] = with_laf["settings"][1]["runs"]
    model, test = out / "models" / run["model"], ("--source", tmp_path / "test.source", "--reference")
    flags = "--wait-k", 3, "--no-repair", "--no-guards", "--output-dir", tmp_path
    laf("evaluate", "--model", model, *test, tmp_path / "test.target", *flags)
    [alone] = json.loads((tmp_path / "scores.json").read_text())
    assert all(run[name] == alone[name] for name in ("BLEU", "chrF", "LAAL", "DAL", "signature"))

    (tmp_path / "study_policy.py").write_text(
        "from laf_hf.policies import WaitK\nclass Own(WaitK):\n"
        "    def __init__(self, threshold): super().__init__(threshold)"
    )
    monkeypatch.syspath_prepend(tmp_path)
    laf("study", "--policy", "study_policy:Own", study, "--threshold", 1, 3)
    own = json.loads((out / "results.json").read_text())["toy"]["systems"][1]["settings"]
    assert [(row["setting"], row["BLEU"]) for row in own] == [
        (f"Own-{k}", row["BLEU"]) for k, row in zip((1, 3), with_laf["settings"], strict=True)
    ]

    # As if it had been killed after its first checkpoint.
    shutil.rmtree(model / "checkpoint-80")
    for name in ("trainer_state.json", "model.safetensors"):
        (model / name).unlink()
    kept = {path: path.stat().st_mtime_ns for path in out.glob("models/**/model.safetensors")}
    assert laf("study", study, "--plan").split() == [str(model / "recipe.yaml")]
    assert "Oracle" not in laf("study", study, "--only", "Plain")
    laf("train", model / "recipe.yaml")  # as the study would, less the start of a process
    laf("study", study)
    assert (out / "results.json").read_text() == results
    assert {path: path.stat().st_mtime_ns for path in kept} == kept


def test_a_study_scores_given_checkpoints_as_laf_evaluate_does(laf, tmp_path):
    other = str(shutil.copytree(toy.FORMAT_1, tmp_path / "elsewhere" / toy.FORMAT_1.name))
    systems = {
        "Two seeds": {"checkpoints": {1: str(toy.FORMAT_1), 2: other}, "wait_k": [1, 3]},
        "One curve": {"checkpoints": [str(toy.FORMAT_1), str(toy.FORMAT_2)], "baseline": "Two seeds"},
    }
    laf("study", write_study(tmp_path, systems, recipe=None))
    seeds, curve = json.loads((tmp_path / "out" / "results.json").read_text())["toy"]["systems"]
    assert not (tmp_path / "out" / "models").exists() and seeds["seeds"] == [1, 2] and "gain" in curve
    assert [row["variant"] for row in curve["settings"]] == systems["One curve"]["checkpoints"]
    first, second = seeds["settings"][0]["runs"]
    assert first["model"] != second["model"]
    alone = evaluate(Translator.from_pretrained(other), *zip(*toy.pairs(30, seed=1), strict=True), wait_k=1, **ALONE)
    assert (second["BLEU"], second["LAAL"]) == (alone["BLEU"], alone["LAAL"])

    table = (tmp_path / "out" / "results.md").read_text()
    assert f"{curve['chrF_gain_at_equal_lag']['gain']:+.2f}" in table.partition("Mean chrF")[2]


def test_an_alignment_gives_each_third_the_scores_of_its_lines_alone(laf, refused, tmp_path):
    pairs = [pair for pair in toy.pairs(60, seed=1) if len(pair[0].split()) > 2][:12]
    pairs = [(source, target + " more" * (line % 3)) for line, (source, target) in enumerate(pairs)]
    _, source, _, reference = toy.write_corpus(tmp_path, pairs, "aligned")
    (links := tmp_path / "links").write_text("0-2 1-1 2-0\n0-0 1-1\n0-1 1-0\n" * 4)
    tests = {"toy": {"source": source, "reference": reference, "alignment": str(links)}}
    systems = {"A": {"checkpoints": str(toy.FORMAT_1), "wait_k": 1}}
    study = write_study(tmp_path, systems, recipe=None, tests=tests, convention="paper", latency_unit="word")
    laf("study", study)
    results = json.loads((tmp_path / "out" / "results.json").read_text())
    for third, first in (("easy", 1), ("middle", 2), ("hard", 0)):
        [row] = results[f"toy ({third})"]["systems"][0]["settings"]
        options = {"wait_k": 1, "convention": "paper", "latency_unit": "word"} | ALONE
        alone = evaluate(Translator.from_pretrained(toy.FORMAT_1), *zip(*pairs[first::3], strict=True), **options)
        assert [row[name] for name in ("BLEU", "AL")] == pytest.approx([alone[name] for name in ("BLEU", "AL")])
    assert len({test["systems"][0]["settings"][0]["BLEU"] for test in results.values()}) == 4

    [log] = (tmp_path / "out").glob("logs/toy/*/wait-1/instances.log")
    lines = [json.loads(line) for line in log.read_text().splitlines()]
    written, expected = (sum(len(line[side].split()) for line in lines) for side in ("prediction", "reference"))
    assert results["toy"]["systems"][0]["settings"][0]["length_ratio"] == pytest.approx(written / expected) != 1
    assert f"| {written / expected:.2f} " in (tmp_path / "out" / "results.md").read_text().partition("Length")[2]
    links.write_text("0-0\n" * 12)
    assert "no thirds" in refused("study", study)


def test_a_failed_run_is_named_with_its_cause(tmp_path, capsys):
    study = write_study(tmp_path, {"A": None})
    (tmp_path / "train.target").write_text("one\n")
    assert main(["study", str(study)]) == 2
    assert "must be aligned" in capsys.readouterr().err.splitlines()[-1]


def test_runs_are_known_by_their_settings_and_the_contents_of_their_data(tmp_path):
    path = write_study(tmp_path)
    before = folders(path)
    renamed = {"B": {"wait-k": 5}, "A": {"recipe": [{"length-aware": "False"}], "seeds": [2]}}
    (tmp_path / "moved").mkdir()
    assert folders(write_study(tmp_path / "moved", renamed)) == [before[2], before[1]]
    assert not set(folders(path, max_steps=81)) & set(before)
    assert folders(path, muon=True) == before and not set(folders(path, muon=False)) & set(before)
    with open(tmp_path / "train.source", "a") as file:
        file.write("eins\n")
    assert not set(folders(path)) & set(before)


def test_a_system_beats_the_flags_which_beat_the_shared_recipe(tmp_path):
    (tmp_path / "own.yaml").write_text("output_dir: elsewhere\ndropout: 0.3\nwait_k: 9\n")
    system = {"recipe": [str(tmp_path / "own.yaml"), {"unit": "token"}], "vary": {"wait_k": [1, 5]}}
    [found] = read_study(write_study(tmp_path, {"A": system}), None, {"dropout": 0.2, "max_steps": 7}).systems
    names = ("dropout", "max_steps", "unit", "wait_k", "output_dir")
    assert [[run.settings.get(name) for name in names] for run in found.all_runs] == [
        [0.3, 7, "token", k, None] for k in (1, 5)
    ]


@pytest.mark.parametrize(
    ("systems", "entries", "cause"),
    [
        ({"A": {"basline": "B"}}, {}, "did you mean 'baseline'"),
        ({"A": {"baseline": "A"}}, {}, "not another of"),
        ({"A": {"recipe": {"max_step": 3}}}, {}, "system 'A': unknown key 'max_step'"),
        ({"A": {"recipe": {"latency_weight": 0.2}}}, {}, "needs --policy"),
        ({"A": {"recipe": {"length_aware": False}, "true_length": True}}, {}, "future positions"),
        ({"A": {"recipe": {"laf_form": "fixed"}, "true_length": True}}, {}, "predicted length"),
        ({"A": {"checkpoints": "/absent"}}, {}, "no folder '/absent'"),
        ({"A": {"checkpoints": str(toy.FORMAT_1), "policy": "mma"}}, {}, "the policy mma needs"),
        ({"A": {"checkpoints": "a", "seeds": [1, 2]}}, {}, "seeds does not apply"),
        ({"A": {"checkpoints": {1: ["a", "b"], 2: "c"}}}, {}, "for each seed as many"),
        ({"A": {"policy": "mma"}}, {}, "the policy mma needs"),
        ({"A": {"wait_k": "1 3"}}, {}, "wait_k takes int"),
        ({"A": {"vary": {"wait_k": 3}}}, {}, "vary takes"),
        ({"A": {"vary": {"seed": [1, 2]}}}, {}, "under `seeds`"),
        ({"<b>|": None}, {}, "the name '<b>|'"),
        ({"a": None, "A": None}, {}, "letter case"),
        ({}, {}, "systems needs"),
        ({"A": None}, {"tests": {"t": {"source": "absent.de", "reference": "absent.en"}}}, "absent.de"),
        ({"A": None}, {"tests": {"t": {"source": "absent.de"}}}, "at least one reference"),
        ({"A": None}, {"convention": "fairseq"}, "convention must be"),
        ({"A": None}, {"latency_unit": "words"}, "latency_unit must be"),
    ],
)
def test_a_faulty_study_is_refused_before_any_work(refused, tmp_path, systems, entries, cause):
    assert cause in refused("study", write_study(tmp_path, systems, **entries))
    assert not (tmp_path / "out").exists()


def test_a_repeated_system_is_refused(refused, tmp_path):
    path = write_study(tmp_path, {"A": None, "B": None})
    path.write_text(path.read_text().replace("B:", "A:"))
    assert "'A' stands twice" in refused("study", path)


def test_the_oracle_decodes_as_a_model_whose_length_head_is_always_right():
    translator, sources = toy.translator(), [source for source, _ in toy.pairs(12, seed=3)]
    found = {}
    for oracle in (False, True):
        simulation = Simulation(translator.runtime, sources, [["one"]] * len(sources), true_length=oracle)
        found[simulation.fingerprint(WaitK(1))] = [item.prediction for item in simulation.instances(WaitK(1), 0)]
    guessed, told = found.values()
    assert guessed != told
    for source, expected in zip(sources, told, strict=True):
        head = translator.model.model.length_head
        size = len(translator.tokenizer(source)["input_ids"])
        right = torch.tensor(size - 1)
        with head.register_forward_hook(lambda _, __, logits, right=right: logits.index_fill(-1, right, 1e9)):
            assert translator.translate([source], wait_k=1, repair=False, guards=False)[0].text == expected

"""A policy of one's own in the commands, `evaluate` from Python, and curves from any logs."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import sacrebleu
from helpers import toy
from helpers.serving import ask, said, served

from laf_hf.evaluation import evaluate
from laf_hf.policies import WaitK

POLICY = """
from laf_hf.policies import Policy

class Lag(Policy):
    needs = ()

    def __init__(self, threshold=2):
        self.lag = threshold

    def wants_source(self, progress):
        return progress.read < progress.written + self.lag + 0

class Plain(Policy):
    pass

class Needy(Policy):
    def __init__(self, weights):
        pass

class Mute(Policy):
    def decide(self, progress):
        pass

other = 3
"""
PAIRS = toy.pairs(12, seed=2)
SOURCES, REFERENCES = map(list, zip(*PAIRS, strict=True))


@pytest.fixture
def mine(tmp_path, monkeypatch):
    """The working directory holds the user's policies in mine.py, and a test set."""
    (tmp_path / "mine.py").write_text(POLICY)
    toy.write_corpus(tmp_path, PAIRS, "test")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)


def evaluated(laf, *flags):
    files = "--source", "test.source", "--reference", "test.target", "--output-dir", "scores"
    laf("evaluate", "--model", toy.FORMAT_1, *files, *flags)
    with open("scores/scores.json") as file:
        return {row["setting"]: row for row in json.load(file)}


def test_translate_takes_a_policy_and_its_threshold(laf, mine):
    command = "translate", "test.source", "--model", toy.FORMAT_1, "--json"
    assert laf(*command, "--policy", "mine:Lag") == laf(*command, "--wait-k", 2)
    assert laf(*command, "--policy", "mine:Lag", "--threshold", 4) == laf(*command, "--wait-k", 4)


def test_evaluate_scores_it_beside_ours_and_python_gives_the_same_row(laf, learned, mine):
    flags = "--policy", "mine:Lag", "mine:Plain", "confidence", "--threshold", "mine:Lag=1", "Lag=4", "--wait-k", 4
    rows = evaluated(laf, *flags)
    assert list(rows) == ["wait-4", "Lag-1", "Lag-4", "Plain", "confidence-0.5"]
    assert rows["Lag-1"]["LAAL"] < rows["Lag-4"]["LAAL"] == rows["wait-4"]["LAAL"]
    assert evaluate(learned, SOURCES, REFERENCES, wait_k=4) == rows["wait-4"]
    assert evaluate(learned, iter(SOURCES), REFERENCES, policy=sys.modules["mine"].Lag, threshold=1) == rows["Lag-1"]


def test_a_log_resumes_until_the_policy_is_edited(laf, mine, caplog):
    first = evaluated(laf, "--policy", "mine:Lag")["Lag"]["LAAL"]
    evaluated(laf, "--policy", "mine:Lag")
    assert "Lag/instances.log already holds 12" in caplog.text
    mine.write_text(POLICY.replace("+ 0", "+ 2"))
    del sys.modules["mine"]
    assert evaluated(laf, "--policy", "mine:Lag")["Lag"]["LAAL"] > first + 1


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("nowhere:Lag", "No module named 'nowhere'"),
        ("mine:Missing", "mine.py has no Missing"),
        ("mine:other", "not a subclass"),
        ("os:system", "not a subclass"),
        ("mine", "or module:Class"),
        ("broken:Lag", "SyntaxError"),
        ("mine:Needy", "'Needy' cannot be made: missing a required argument: 'weights'"),
        ("mine:Mute", "must return an Action, not None"),
        ("mine:Plain --threshold 2", "threshold does not apply to the policy 'Plain'"),
    ],
)
def test_a_bad_policy_gets_one_line(refused, mine, flags, cause):
    mine.with_name("broken.py").write_text("class Lag(")
    flags = "--model", toy.FORMAT_1, "--policy", *flags.split()
    assert cause in refused("translate", "test.source", *flags)
    assert cause in refused(
        "evaluate", "--source", "test.source", "--reference", "test.target", "--output-dir", "x", *flags
    )


def test_no_client_and_no_config_can_name_code(laf, refused, learned, mine):
    folder = shutil.copytree(toy.FORMAT_1, "model")
    config = json.loads((toy.FORMAT_1 / "config.json").read_text()) | {"policy": "mine:Lag"}
    mine.with_name(folder).joinpath("config.json").write_text(json.dumps(config))
    sys.path.append(str(mine.parent))
    assert "policy must be one of" in refused("translate", "test.source", "--model", folder)
    with served(learned) as server, server.stream(policy="mine:Lag") as client:
        assert client.greeting["error"] == "invalid"
        assert server.http("/translate", {"text": "eins", "policy": "mine:Lag"})[0] == 400
    assert "mine" not in sys.modules


def test_a_client_may_set_the_threshold_of_the_servers_own_policy(learned, mine):
    sys.path.append(str(mine.parent))
    with served(learned, policy=__import__("mine").Lag()) as server:
        for settings, name, words in (({}, "Lag", "one two three"), ({"threshold": 4}, "Lag-4", "one")):
            with server.stream(**settings) as client:
                assert (client.greeting["setting"], said(ask(client, text="eins zwei drei vier"))) == (name, words)


def test_a_policys_error_is_not_blamed_on_the_client(learned):
    class Faulty(WaitK):
        def decide(self, progress):
            raise ValueError("a slip")

    with served(learned, policy=Faulty(1)) as server, server.stream() as bad, server.stream(wait_k=1) as good:
        assert ask(bad, text="eins")["error"] == "internal"
        assert said(ask(good, text="eins")) == "one"


def test_evaluate_from_python_agrees_with_sacrebleu_and_takes_several_references(bundled):
    sources = ["Ein Hund läuft über die Wiese.", "Zwei Kinder spielen im Schnee."]
    references = [
        ["A dog runs across the meadow.", "A dog is running."],
        ["Two kids play in the snow.", "Two children"],
    ]
    texts = [result.text for result in bundled.translate(sources, wait_k=2)]
    row = evaluate(bundled, sources, references, policy=WaitK(2))
    assert row["BLEU"] == sacrebleu.corpus_bleu(texts, list(zip(*references, strict=True))).score > 0
    assert (row["model"], row["setting"], row["sentences"]) == ("bundled", "wait-2", 2)


@pytest.mark.parametrize(
    ("sources", "references", "options", "cause"),
    [
        ("test.de", "test.en", {}, "lists of sentences"),
        (["eins"], [], {}, "1 sources but references for 0"),
        (["eins", "zwei"], [["a"], ["a", "b"]], {}, "sentence 2 has 2 references"),
        (["eins"], [None], {}, "not a string"),
        ([], [], {}, "no sentences"),
        (["eins"], ["one"], {"convention": "mine"}, "convention must be one of"),
    ],
)
def test_a_bad_test_set_is_refused(learned, sources, references, options, cause):
    with pytest.raises(ValueError, match=cause):
        evaluate(learned, sources, references, **options)


def write_log(path, lag, right):
    """Ten sentences of ten words at a steady lag, of which the first `right` are perfect and the others all wrong."""
    path.parent.mkdir(exist_ok=True, parents=True)
    reference = " ".join(toy.ENGLISH)
    delays = [min(10, lag + index) for index in range(10)]
    texts = [reference] * right + [" ".join(toy.GERMAN)] * (10 - right)
    lines = [{"prediction": text, "reference": reference, "delays": delays, "source_length": 10} for text in texts]
    path.write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


def test_score_gives_the_gain_at_equal_lag_of_anyones_logs(laf, refused, tmp_path):
    """BLEU is ten times `right`, so the baseline stands at 40 for a lag of 3, and at 50 for 4."""
    baseline = [write_log(tmp_path / f"b{lag}.jsonl", lag, lag + 1) for lag in (1, 5)]
    ours = [write_log(tmp_path / f"o{lag}.jsonl", lag, right) for lag, right in ((3, 7), (4, 6), (9, 10))]
    command = "score", "--curve", "theirs", *baseline, "--curve", "$ours[", *ours
    gain = json.loads(laf(*command, "--json"))[-1]["gain_at_equal_lag"]
    assert (gain["baseline"], gain["settings_compared"], gain["gain"]) == ("theirs", 2, pytest.approx(20))
    assert gain["gain_low"] < 20 < gain["gain_high"]
    assert re.search(r"\$ours\[ +\+20.00", laf(*command, "--plot", tmp_path / "curves.svg"))
    assert "$ours[" in (tmp_path / "curves.svg").read_text()
    assert "choose a --baseline from theirs" in refused(*command, "--baseline", "nobody")
    assert "name and then its logs" in refused("score", "--curve", baseline[0])
    assert "no instances.log in or below" in refused("score", tmp_path)


def test_a_folder_of_laf_evaluate_gives_a_curve_for_each_policy(laf, mine):
    evaluated(laf, "--policy", "mine:Lag", "full", "--threshold", 2, "--wait-k", 1, 3, 10)
    rows = json.loads(laf("score", "scores", "--json", "--plot", "curves.png"))
    assert [row["curve"] for row in rows] == ["wait-k"] * 3 + ["Lag", "full"]
    assert rows[3]["gain_at_equal_lag"]["settings_compared"] == 1 and mine.with_name("curves.png").stat().st_size


def test_the_tutorial_prints_what_it_says(tmp_path):
    page = "".join((toy.ROOT / "docs" / name).read_text(encoding="utf-8") for name in ("quick-start.md", "policies.md"))
    blocks = re.findall(r"```(python|bash|text)\n(.*?)```", page, re.DOTALL)
    shell = ["set -e", f'laf() {{ "{sys.executable}" -m laf_hf.cli "$@"; }}']
    script = []
    for kind, code in blocks:
        if name := re.match(r"# (\w+\.py)\n", code):
            (tmp_path / name[1]).write_text(code, encoding="utf-8")
        elif kind != "text":
            (script if kind == "python" else shell).append(code)
    printed = toy.python("\n".join(script), cwd=tmp_path)
    printed += subprocess.check_output(["bash", "-c", "\n".join(shell)], cwd=tmp_path, text=True, timeout=200)
    shown = [line.split() for kind, text in blocks if kind == "text" for line in text.splitlines()]
    assert len(shown) > 10 and [line for line in shown if line not in map(str.split, printed.splitlines())] == []
    assert (tmp_path / "curves.png").exists()

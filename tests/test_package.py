"""The package as a user gets it: built from a git URL, and run outside the checkout with no network."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from fnmatch import fnmatch
from pathlib import Path

import pytest
from helpers import toy

README = (toy.ROOT / "README.md").read_text(encoding="utf-8")
# Every new Python process imports this from PYTHONPATH.
NO_NETWORK = """
import os, sys
def refuse(event, arguments):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and isinstance(arguments[1], tuple)):
        print("network use:", arguments, file=sys.stderr, flush=True)
        os._exit(99)
sys.addaudithook(refuse)
"""


def shell(command, cwd, env=None):
    done = subprocess.run(["bash", "-ec", command], cwd=cwd, env=env, capture_output=True, text=True, timeout=250)
    assert done.returncode == 0, f"{command}\n{done.stderr[-3000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with the wheel, and the package installed from it under `site`."""
    folder = tmp_path_factory.mktemp("package")
    shutil.copytree(
        toy.ROOT, folder / "repo", ignore=shutil.ignore_patterns(".*", "data", "runs", "build", "*.egg-info")
    )
    shutil.copy(toy.ROOT / ".gitignore", folder / "repo")
    git = "git -c user.name=test -c user.email=test@example.invalid -c commit.gpgsign=false"
    shell(f"git init -q; git add -A; {git} commit -qm test", folder / "repo")
    pip = f"'{sys.executable}' -m pip"
    shell(f"{pip} wheel --no-deps --no-index --no-build-isolation 'git+{(folder / 'repo').as_uri()}'", folder)
    shell(f"{pip} install --no-deps --no-index --target site laf_hf-*.whl", folder)
    startup = (toy.ROOT / "tests" / "helpers" / "startup" / "sitecustomize.py").read_text()
    (folder / "site" / "sitecustomize.py").write_text(startup + NO_NETWORK)
    return folder


@pytest.fixture
def run(built, tmp_path):
    path = os.pathsep.join([str(built / "site" / "bin"), str(Path(sys.executable).parent), os.environ["PATH"]])
    environment = os.environ | {"PATH": path, "PYTHONPATH": str(built / "site")}
    return lambda command: shell(command, tmp_path, environment)


def test_the_wheel_holds_the_package_only_and_nothing_to_compile(built):
    [wheel] = built.glob("laf_hf-*-py3-none-any.whl")
    files = zipfile.ZipFile(wheel).infolist()
    assert {re.split(r"[/-]", file.filename)[0] for file in files} == {"laf_hf"}
    assert 0 < sum(file.file_size for file in files if "/bundled/" in file.filename) <= 30_000_000


def test_the_readmes_python_prints_what_it_says(run, built, tmp_path):
    code = "\n".join(re.findall(r"```python\n(.*?)```", README, re.DOTALL))
    (tmp_path / "readme.py").write_text(code + "\nimport laf_hf\nprint(laf_hf.__file__)", encoding="utf-8")
    *printed, origin = run("python readme.py").splitlines()
    assert origin.startswith(str(built / "site"))
    assert printed and printed == re.findall(r"^# (.*)$", code, re.MULTILINE)


def test_the_readmes_commands_run(run, tmp_path):
    for split in ("train", "test"):
        for side, language in enumerate(("de", "en")):
            lines = "".join(pair[side] + "\n" for pair in toy.pairs(20))
            (tmp_path / f"{split}.{language}").write_text(lines, encoding="utf-8")
    blocks = "".join(re.findall(r"```bash\n(.*?)```", README, re.DOTALL)).replace("\\\n", " ")
    commands = [re.sub(r"--max-steps \d+", "--max-steps 2", line) for line in blocks.splitlines() if "laf " in line]
    printed = [run(command) for command in commands]
    assert "dog" in printed[0]
    assert [row["wait_k"] for row in json.loads((tmp_path / "scores" / "scores.json").read_text())] == [1, 3, 5]


def test_imports_run_one_way_as_the_manual_lays_them_out():
    manual = (toy.ROOT / "docs" / "development.md").read_text(encoding="utf-8").partition("## Layout")[2]
    rows = [re.findall(r"`([\w*]+)", line.split("|")[1]) for line in manual.splitlines() if line.startswith("| `")]
    rows[0].append("version")

    def level(name):
        return next(number for number, row in enumerate(rows) if any(fnmatch(name, pattern) for pattern in row))

    for path in (toy.ROOT / "laf_hf").rglob("*.py"):
        part = path.relative_to(toy.ROOT / "laf_hf").parts[0].removesuffix(".py")
        imported = set(re.findall(r"from laf_hf\.(\w+)", path.read_text(encoding="utf-8")))
        if part not in ("__init__", "bundled"):
            assert [name for name in imported if level(name) > level(part)] == [], path
        assert part != "decoding" or "nn" not in imported

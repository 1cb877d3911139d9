"""The manual's examples run, its links lead somewhere, and its tables agree with the code."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import regsearch
from regsearch.console.tables import in_words
from regsearch.search import defaults, pruner
from regsearch.spec.space import parse_space
from tests.tables import customers

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
SEARCH = (ROOT / "docs/search.md").read_text(encoding="utf-8")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


def test_the_readme_runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "studies", "studies")
    table = customers(100).drop(columns="spend").rename(columns={"churn": "class"})
    for name in ("credit.csv", "new.csv"):
        table.to_csv(name, index=False)
    Path("credit.yaml").write_text(blocks(README, "yaml")[0])
    smaller = ["--set", "budget.trials=2", "--set", "train.max_epochs=2", "--workers", "1"]
    lines = "".join(blocks(README, "sh")).splitlines()
    for line in (line.rpartition("&& ")[2].removeprefix(".venv/bin/") for line in lines):
        program, *arguments = shlex.split(line, comments=True)
        if program == "regsearch" and arguments[0] != "ui":
            arguments += smaller * (arguments[0] == "run")
            subprocess.run([sys.executable, "-m", program, *arguments], check=True)
    assert regsearch.load("runs/quickstart").summary.status == "finished"
    names = {}
    for code in blocks(README, "python"):
        exec(code, names)
    assert len(Path("out.csv").read_text().splitlines()) == 1 + len(names["predictions"]) == 101
    assert blocks(README, "sh")[1].split()[-3:] == ["-n", "auto", "tests"]
    assert "\npytest -n auto tests\n" in (ROOT / ".ci/run").read_text()


def test_the_optuna_example_runs():
    names = {}
    exec(blocks(SEARCH, "python")[0], names)
    assert 0 < names["study"].best_value < 1


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda p: p.name
)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_default_spaces_and_rungs_are_as_documented():
    spaces = [parse_space(defaults.SPACES[kind]) for kind in ("table", "text", "images")]
    for key in {key for space in spaces for key in space}:
        cells = [f" {in_words(space[key])} " if key in space else " " for space in spaces]
        assert f"| `{key}` |{'|'.join(cells)}|" in SEARCH
    assert " | ".join(map(str, defaults.ANNEALED_EPOCHS.values())) in SEARCH
    assert ", ".join(f"{100 * place:g}" for place in pruner.RUNGS[:-1]) in SEARCH
    assert f"leading {pruner.LEADING_SHARE:.0%}" in SEARCH

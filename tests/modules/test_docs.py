"""The page on knobs says what the table of knobs does, and its examples run."""

import re
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from benchmarks import callback as benchmark
from regsearch import Regularize
from regsearch.knobs import ARGUMENTS, EVERY, KNOBS, METRICS
from tests.modules.support import fit, same

PAGE = (Path(__file__).parents[2] / "docs" / "knobs.md").read_text(encoding="utf-8")
CARDS = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^#)", PAGE, re.MULTILINE | re.DOTALL))
read_yaml = YAML(typ="safe", pure=True).load


def test_each_knob_has_a_card_with_its_range_and_models():
    assert CARDS.keys() == KNOBS.keys()
    for name, knob in KNOBS.items():
        search, models = re.search(r"Range: `(.+)`\. Models: (.+)\.", CARDS[name]).groups()
        assert read_yaml(search) == knob.search, name
        assert models == ("all" if knob.models == EVERY else ", ".join(knob.models)), name
        assert knob.adjusts or "- Helps" in CARDS[name], name


def test_each_argument_and_metric_is_listed():
    for name, argument in ARGUMENTS.items():
        row = re.search(rf"^\| `{name}` \| `(.+?)` \| (.+?) \|(.+)", PAGE, re.MULTILINE)
        assert (read_yaml(row[1]), row[2]) == (argument.default, ", ".join(argument.models)), name
        assert all(f"`{choice}`" in row[3] for choice in argument.choices), name
    assert all(f"`val_{name}`" in PAGE for names in METRICS.values() for name in names)


@pytest.mark.filterwarnings("ignore")
def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # They leave the number of devices to Lightning, which would start a process for each GPU.
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL))
    exec(code.replace("pl.Trainer(", "pl.Trainer(devices=1, "), {"__name__": "example"})


def test_both_sides_of_the_benchmark_do_the_same_work():
    knobs = {"l1": 0.1, "l2": 0.1, "weight_decay": 0.1, "max_norm": 0.5}
    networks = [benchmark.mlp(8, list) for _ in range(2)]
    networks[1].load_state_dict(networks[0].state_dict())
    train = benchmark.Batches(3)
    direct, ours = benchmark.Direct(networks[0], knobs), benchmark.Plain(networks[1])
    fit(direct, train)
    fit(ours, train, callbacks=[Regularize(**knobs)])
    same(ours.state_dict(), direct.state_dict())

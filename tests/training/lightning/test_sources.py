import pytest

from regsearch.spec.load import load_study
from regsearch.training.lightning.sources import source_hashes

FILES = {
    "hashed/__init__.py": "",
    "hashed/model.py": "from . import blocks\nclass Model: ...\n",
    "hashed/blocks.py": "def late():\n    from hashed.deep import WIDTH\n",
    "hashed/deep.py": "WIDTH = 4\n",
    "hashed/net.py": "class Net: ...\n",
    "hashed/unrelated.py": "",
}
NOTEBOOK = """
WIDTH = 4
def helper(x):
    return x + 1
class Model:
    def forward(self, x, scale=2):
        return helper(x) * WIDTH in {"a", "b"}
"""


def hashes(root, class_path, **init_args):
    model = {"class_path": class_path, "init_args": init_args}
    study = {"import_root": root, "data": {"builtin": "iris"}, "train": {"max_epochs": 1}}
    return source_hashes(load_study(study | {"model": model}))


def test_files_are_followed_through_their_imports(tmp_path):
    (tmp_path / "hashed").mkdir()
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    parts = {"net": {"class_path": "hashed.net.Net"}, "loss": {"class_path": "torch.nn.MSELoss"}}
    before = hashes(tmp_path, "hashed.model.Model", **parts)
    assert before.keys() == FILES.keys() - {"hashed/unrelated.py"}
    (tmp_path / "hashed/net.py").write_text("# A comment.\nclass Net:\n    ...\n")
    (tmp_path / "hashed/deep.py").write_text("WIDTH = 8\n")
    after = hashes(tmp_path, "hashed.model.Model", **parts)
    assert [name for name in before if before[name] != after[name]] == ["hashed/deep.py"]


@pytest.mark.parametrize(
    ("old", "new", "same"),
    [
        ("WIDTH = 4", "\n\nWIDTH = 4  # moved", True),
        ("WIDTH = 4", "WIDTH = 5", False),
        ("x + 1", "x + 2", False),
        ("scale=2", "scale=3", False),
    ],
)
def test_a_notebooks_class_is_known_by_its_code(tmp_path, old, new, same):
    def of(cell):
        names = {"__name__": "__main__"}
        exec(cell, names)
        return hashes(tmp_path, names["Model"])

    assert (of(NOTEBOOK) == of(NOTEBOOK.replace(old, new))) == same

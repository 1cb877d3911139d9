import json
import sys
from fractions import Fraction
from functools import partial
from types import SimpleNamespace

import pytest

from regsearch import InputError
from regsearch.spec.build import build, resolve, with_params
from regsearch.spec.dump import dump_study, restore_study
from regsearch.spec.load import load_study
from regsearch.spec.study import Import

BAG = "types.SimpleNamespace"


def study(**init_args):
    model = {"class_path": SimpleNamespace, "init_args": init_args}
    return load_study({"data": {"class_path": BAG}, "model": model, "train": {"max_epochs": 1}})


@pytest.fixture
def root(write):
    write("def net(width, depth=1): return width, depth", "shop/models.py")
    write("import not_installed_here", "shop/broken.py")
    yield write("", "shop/__init__.py").parents[1]
    for name in [name for name in sys.modules if name.partition(".")[0] == "shop"]:
        del sys.modules[name]


def test_nested_nodes_partials_and_extras(root):
    net = {"class_path": "shop.models.net", "init_args": {"width": 8}}
    node = Import(class_path=BAG, init_args={"nets": [{"a": net}], "make": net | {"partial": True}})
    built = build(node, root, node=3)
    assert (built.nets, built.make(depth=2), built.node) == ([{"a": (8, 1)}], (8, 2), 3)


def test_objects_are_copied_for_each_build_and_stay_shared_within_one(root):
    given = SimpleNamespace()
    spec = study(a=given, b=given)
    first, second = build(spec.model, root), build(spec.model, root)
    assert first.a is first.b
    assert first.a is not given and first.a is not second.a


@pytest.mark.parametrize(
    ("class_path", "message"),
    [
        ("shpo.models.net", "'shop'"),
        ("shop.modles.net", "'models'"),
        ("shop.models.nett", "'net'"),
        ("shop.broken.net", r"broken\.py:1: No module named 'not_installed_here'"),
        ("shop.models", "class or a function"),
    ],
)
def test_what_cannot_be_imported_is_explained(root, class_path, message):
    with pytest.raises(InputError, match=message):
        resolve(class_path, root)


def test_a_misspelled_argument_is_explained(root):
    with pytest.raises(InputError, match="'width'"):
        build({"class_path": "shop.models.net", "init_args": {"widht": 1}}, root)


def test_two_studies_may_each_have_a_module_of_one_name(root, tmp_path):
    (tmp_path / "shop").mkdir()
    (tmp_path / "shop/__init__.py").touch()
    (tmp_path / "shop/models.py").write_text("def net(width): return 'other'")
    assert resolve("shop.models.net", root)(1) == (1, 1)
    assert resolve("shop.models.net", tmp_path)(1) == "other"


def test_params_reach_nested_arguments_of_a_copy(root):
    spec = study(optimizer={"class_path": BAG, "init_args": {"lr": 1}}, make=partial(dict, a=1))
    before = dump_study(spec)
    params = {"model.optimizer.lr": 2, "model.make.b": 3, "model.net.size": 4, "dropout": 0.1}
    params |= {"model.net": {"class_path": BAG}, "data.size": 5}
    trial = with_params(spec, params | {"train.patience": 6, "train.gradient_clip_val": 7})
    model = build(trial.model, root)
    assert (model.optimizer.lr, model.make(), model.net.size) == (2, {"a": 1, "b": 3}, 4)
    assert not hasattr(model, "dropout")
    assert build(trial.data, root).size == 5
    assert (trial.train.patience, trial.train.trainer) == (6, {"gradient_clip_val": 7})
    assert dump_study(spec) == before


def test_a_restored_study_builds_what_was_given_from_python(root):
    spec = study(kind=Fraction, half=partial(Fraction, denominator=2), weights={0: 1, 1: 5})
    restored = restore_study(json.loads(json.dumps(dump_study(spec))))
    model = build(restored.model, root)
    assert (model.kind, model.half(1), model.weights) == (Fraction, 0.5, {0: 1, 1: 5})
    assert dump_study(restored) == dump_study(spec)


def test_an_object_with_no_name_is_described_and_refused_when_built(root):
    dumps = [dump_study(study(a=object(), b=lambda: 1)) for _ in range(2)]
    assert dumps[0] == dumps[1]
    assert "0x" not in json.dumps(dumps[0])
    with pytest.raises(InputError, match="top level of a module"):
        build(restore_study(dumps[0]).model, root)


def test_restoring_needs_no_files(write):
    spec = load_study(write("data: {path: credit.csv, target: class}\ntrain: {patience: off}"))
    spec.data.path.unlink()
    assert restore_study(dump_study(spec)) == spec

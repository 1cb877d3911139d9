import subprocess
import sys
from copy import deepcopy
from pathlib import Path

import pytest

from regsearch import InputError
from regsearch.spec.load import load_study
from regsearch.spec.space import Choice, Fixed, Range
from regsearch.spec.study import Import
from regsearch.spec.study_parser import BUILT_IN_TRAINING

TABLE = "data: {path: credit.csv, target: class}\n"
IRIS = {"data": {"builtin": "iris"}}
OWN = "model: src.Net\ntrain: {max_epochs: 3}\n"


def test_one_line_is_a_study(write):
    path = write(TABLE, "credit (1).yaml")
    spec = load_study(path)
    assert (spec.name, spec.built_in, spec.search) == ("credit (1)", "mlp", None)
    assert (spec.data.path, spec.import_root) == (path.with_name("credit.csv"), path.parent)
    assert dict(spec.train) == BUILT_IN_TRAINING | {"trainer": {}}
    assert spec.budget.trials is None
    assert spec.stacks


def test_a_dict_is_read_from_the_working_folder_and_left_unchanged(write):
    given = {"data": {"path": "studies/images.npz"}, "train": {"precision": 32}}
    before = deepcopy(given)
    spec = load_study(given, ["train.max_epochs=2"])
    assert (spec.name, spec.built_in) == ("images", "convnet")
    assert spec.data.path == Path.cwd() / "studies/images.npz"
    assert given == before


def test_a_users_module_has_no_patience(write):
    spec = load_study(write(TABLE + OWN))
    assert (spec.built_in, spec.train.patience, spec.train.max_epochs) == (None, None, 3)


def test_classes_and_factories_stand_for_their_sections():
    class Net: ...

    def loaders(): ...

    spec = load_study({"model": Net, "data": loaders, "train": {"max_epochs": 1}})
    assert (spec.model, spec.data.class_path) == (Import(class_path=Net), loaders)
    assert spec.name == "study"


def test_our_modules_have_one_name():
    mlp = type("MLP", (), {"__module__": "regsearch.modules.mlp"})
    for model in (mlp, "regsearch.modules.mlp.MLP"):
        spec = load_study(IRIS | {"model": model, "search": {"model.dropout": 0.1}})
        assert spec.model.class_path == "regsearch.MLP"
        assert spec.search == {"dropout": Fixed(0.1)}


def test_a_built_module_is_refused():
    class Net:
        def state_dict(self): ...

    with pytest.raises(InputError, match="each trial builds its own"):
        load_study(IRIS | {"model": Net(), "train": {"max_epochs": 1}})


def test_exponents_are_numbers_and_off_and_no_are_not_booleans(write):
    search = "search: {l1: [1e-4, off], l2: off, norm: [none, null], model.x: [1e-4, off, no]}"
    assert load_study(write(TABLE + OWN + search)).search == {
        "l1": Choice((1e-4, None)),
        "l2": Fixed(None),
        "norm": Choice(("none", None)),
        "model.x": Choice((1e-4, "off", "no")),
    }


def test_column_names_stay_as_typed(write):
    data = load_study(write("data: {path: credit.csv, target: 007, drop: [1.10, true]}")).data
    assert (data.target, data.drop) == ("007", ("1.10", "true"))


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("2h", 7200), ("1h30m", 5400), ("5 min", 300)]
)
def test_durations(text, seconds):
    assert load_study(IRIS, [f"budget.timeout={text}"]).budget.timeout == seconds


@pytest.mark.parametrize(
    ("metric", "direction"),
    [("val/loss", "min"), ("val_acc1", "max"), ("valF1", "max"), ("val/top1_error", "min")],
)
def test_the_name_tells_the_direction(write, metric, direction):
    spec = load_study(write(TABLE + OWN + f"objective: {metric}"))
    assert spec.objective.direction == f"{direction}imize"


def test_a_bare_metric_is_the_validation_one():
    objective = load_study(IRIS | {"objective": "accuracy"}).objective
    assert (objective.metric, objective.direction) == ("val_accuracy", "maximize")


def test_overrides(write):
    path = write(
        TABLE + "objective: val_loss\nsearch:\n  model.lr: {low: 1e-4, high: 1e-2}\n"
        "  penalty: {one_of: {l1: {low: 0, high: 1}, l2: 1}}\n"
    )
    Path("here.csv").touch()
    overrides = ["data.path=here.csv", "budget.trials=200", "search.model.lr.high=0.1"]
    overrides += ["search.model.width=[8, 16]", "search.penalty.one_of.l1.high=2"]
    spec = load_study(path, [*overrides, "data.test_path=here.csv", "objective.direction=minimize"])
    assert spec.data.path == spec.data.test_path == Path.cwd() / "here.csv"
    assert spec.budget.trials == 200
    assert spec.search["model.lr"] == Range(1e-4, 0.1)
    assert spec.search["model.width"] == Choice((8, 16))
    assert spec.search["penalty"].options["l1"] == Range(0, 2)
    assert load_study(path, ["search.model.lr=0.01"]).search["model.lr"] == Fixed(0.01)


def test_one_error_lists_every_mistake_with_its_place(write):
    path = write(
        "data: {path: credti.csv, target: class}\n"
        "seed: many\n"
        "search:\n"
        "  dropuot: 0.1\n"
        "  l1: {low: 0, high: 1, log: true}\n"
        "  l2: 1\n"
        "  l2: 2\n"
    )
    with pytest.raises(InputError) as error:
        load_study(path, ["budget.trails=3", "finish"])
    assert [line.strip() for line in str(error.value).replace(str(path), "F").splitlines()] == [
        "The study has 7 mistakes:",
        "--set: finish: must be KEY=VALUE, such as budget.trials=200.",
        "--set: budget.trails: unknown key. Did you mean 'trials'?",
        f"F:1: data.path: there is no file {path.parent}/credti.csv. Did you mean 'credit.csv'?",
        "F:2: seed: must be a valid integer; got 'many'.",
        "F:4: search.dropuot: is not a knob. Did you mean 'dropout'?",
        "F:5: search.l1.low: must be above 0 on a log scale; got 0. "
        "To try it off too, add optional: true.",
        "F:7: search.l2: is given twice; it is also on line 6.",
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("name: ../up", "folder name"),
        ("name: mlflow.db", "folder name"),
        ("seed: true", "must be a number"),
        ("trials: 3", "'budget.trials'"),
        ("import_root: nowhere", "no folder"),
        ("model: MLP", "'regsearch.MLP'"),
        ("model: regsearch.ConvNt\ntrain: {max_epochs: 1}", "'ConvNet'"),
        ("model: src.Net", "max_epochs: is required"),
        ("model: {init_args: {widht: 3}}", "'width'"),
        ("model: {init_args: {in_features: 3}}", "comes from the data"),
        ("model: {init_args: {numeric: [0]}}", "comes from the data; see data.numeric"),
        ("model: {init_args: {task: regression}}", "set data.task"),
        ("model: {init_args: {in_channels: 3}}", "not an argument of regsearch.MLP"),
        ("model: {init_args: {patience: 3}}", "'train.patience'"),
        ("model: {init_args: {seed: 3}}", "at the top level"),
        ("model: {init_args: {dropout: 1}}", "below 1"),
        ("model: {init_args: {class_weight: heavy}}", "balanced"),
        ("model: {init_args: {l1: 0.1}}\nsearch: {l1: [0, 1]}", "also fixed"),
        ("search: {dropout: [0.1, no]}", "write off"),
        ("search: {flip: 0.5}", "doesn't apply to regsearch.MLP"),
        ("search: {model.lr: [off, 0.1]}", "can't be off"),
        ("search: {max_norm_order: [1, 2]}", "without max_norm"),
        ("search: {norm: [layer, batch], norm_groups: [2, 4]}", "without norm: group"),
        ("search: {data.size: [1, 2]}", "only with data.class_path"),
        ("search: {train.devices: [1, 2]}", "set by the study"),
        (OWN + "search: {model.optimizer.lr: 1}", "no optimizer to reach into"),
        ("sampler: grid", "needs a `search`"),
        ("sampler: grid\nsearch: {dropout: {low: 0, high: 0.5}}", "give it a step"),
        ("sampler: {init_args: {}}", "class_path: is required"),
        ("pruner: hyperbnad", "'hyperband'"),
        ("objective: val_f1", "the built-in modules log"),
        ("objective: {metric: val_loss, direction: maximize}", "must be minimize"),
        (OWN + "objective: val_score", "doesn't tell"),
        (OWN + "objective: neg_loss", "doesn't tell"),
        ("train: {logger: false}", "set by the study"),
        ("train: {batchsize: 3}", "'batch_size'"),
        ("train: {gradient_clip: 3}", "'gradient_clip_val'"),
        ("train: {callbacks: [{class_path: a.B, every: 2}]}", "under init_args"),
        ("budget: {timeout: soon}", "such as 90"),
    ],
)
def test_each_mistake_is_named_once(write, text, message):
    with pytest.raises(InputError) as error:
        load_study(write(TABLE + text))
    assert message in str(error.value)
    assert "\n" not in str(error.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("", "needs a path"),
        ("{builtin: digit}", "'digits'"),
        ("{builtin: iris, path: credit.csv}", "keep one"),
        ("{builtin: iris, init_args: {a: 1}}", "needs data.class_path"),
        ("{builtin: iris, split: {test: 0.5, validation: 0.5}}", "no training rows"),
        ("{class_path: a.B, target: y}", "has no effect"),
        ("{path: credit.csv, test_path: later.csv, split: {test: 0.3}}", "keep one"),
    ],
)
def test_mistakes_in_data(write, data, message):
    with pytest.raises(InputError, match=message):
        load_study(write(f"data: {data}"))


def test_loading_imports_nothing_heavy(write):
    code = (
        "import sys, regsearch.spec.dump, regsearch.spec.load as load\n"
        "load.load_study(sys.argv[1])\n"
        "assert not {'torch', 'numpy', 'pandas', 'optuna', 'mlflow'} & sys.modules.keys()"
    )
    root = Path(__file__).parents[2]
    subprocess.run([sys.executable, "-c", code, write(TABLE)], check=True, cwd=root)


def test_a_searched_precision_stacks_only_if_a_stack_has_each():
    assert load_study(IRIS | {"search": {"train.precision": [32, "bf16-mixed"]}}).stacks
    assert not load_study(IRIS | {"search": {"train.precision": [32, 64]}}).stacks
    assert not load_study(IRIS | {"search": {"train.precision": "16-mixed"}}).stacks


def test_one_missing_code_needs_no_list():
    assert load_study(IRIS, ["data.missing=-9.5"]).data.missing == ("-9.5",)

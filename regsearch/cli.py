"""The front door for the shell. Commands import what they need, so that `--help` is instant."""

import gc
import io
import os
import shlex
import sys
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from regsearch.errors import InputError, Interrupted, StudyError
from regsearch.files import is_standard_output

app = typer.Typer(
    help="Find which regularizers your network needs, and how strongly.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Study = Annotated[Path, typer.Argument(metavar="STUDY.yaml", help="The study file.")]
Folder = Annotated[Path, typer.Argument(metavar="runs/NAME", help="The study's folder.")]
Conf = Annotated[Path | None, typer.Option(metavar="RUNNER.yaml", help="Where to run.")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a key, such as budget.trials=200."),
]


class Model(StrEnum):
    best = "best"
    ensemble = "ensemble"


@app.command()
def run(
    study: Study,
    out: Annotated[Path, typer.Option(help="The workspace.")] = Path("runs"),
    conf: Conf = None,
    workers: Annotated[int | None, typer.Option(help="Worker processes.")] = None,
    devices: Annotated[str | None, typer.Option(help="cpu, or GPU numbers such as 0,1.")] = None,
    overrides: Overrides = None,
) -> None:
    """Run a study, or resume it."""
    from regsearch import api

    try:
        api.run(study, out, conf=conf, workers=workers, devices=devices, overrides=overrides or ())
    except Interrupted as stop:
        again = shlex.join(["regsearch", *sys.argv[1:]])
        print(f"Stopped, with every finished trial kept. To resume:\n  {again}", file=sys.stderr)
        raise typer.Exit(128 + stop.signal_number) from None


@app.command()
def check(study: Study, conf: Conf = None, overrides: Overrides = None) -> None:
    """Show how the data is read and what would be searched."""
    from regsearch import api

    plan = api.check(study, conf=conf, overrides=overrides or ())
    from regsearch.console.tables import print_plan

    print_plan(plan)


@app.command()
def ui(
    workspace: Annotated[Path, typer.Argument(help="The workspace.")] = Path("runs"),
    port: Annotated[int | None, typer.Option(help="By default 5000, or a free one.")] = None,
) -> None:
    """Compare trials in MLflow's UI, on this machine only."""
    from regsearch.tracking.ui import serve_ui

    raise typer.Exit(serve_ui(workspace, port=port, announce=typer.echo))


@app.command()
def report(folder: Folder) -> None:
    """Write report.html again; works on a running study."""
    from regsearch.report.page import write_report
    from regsearch.results.folder import StudyFolder

    print(write_report(StudyFolder(folder)))


@app.command()
def predict(
    folder: Folder,
    rows: Annotated[Path, typer.Argument(metavar="NEW.csv", help="The rows to predict.")],
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", metavar="OUT.csv", help="A file, a pipe, or - for standard output."
        ),
    ],
    model: Annotated[Model | None, typer.Option(help="By default, the recommended one.")] = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy a column to the output.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(metavar="CODEC", help="That of NEW.csv, such as cp1250.")
    ] = None,
    allow_unlike: Annotated[
        bool, typer.Option("--allow-unlike", help="Go on if a whole column is unlike training.")
    ] = False,
) -> None:
    """Predict new rows with a study's model."""
    from regsearch import api

    result = api.load(folder)
    which = None if model is None else "best" if model is Model.best else "ensemble"
    say = partial(print, file=sys.stderr)
    count = api.predict_file(
        result,
        rows,
        output,
        model=which,  # type: ignore[arg-type]
        keep=keep or (),
        encoding=encoding,
        allow_unlike=allow_unlike,
        say=say,
    )
    if not is_standard_output(output):
        print(f"Wrote {count:,} rows to {output} ({which or result.summary.recommended}).")


@app.command()
def knobs() -> None:
    """List every knob, with its meaning, range and models."""
    from regsearch.console.tables import print_knobs

    print_knobs()


def main() -> None:
    for name in ("MLFLOW_DISABLE_TELEMETRY", "MLFLOW_DISABLE_AGENT_HINT"):
        os.environ.setdefault(name, "true")
    # A log in a legacy encoding can't hold every column's name, which must not stop a study.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    # Otherwise the collector walks the big libraries' objects again and again as they load.
    gc.set_threshold(100_000)
    try:
        app(prog_name="regsearch")
    except (InputError, StudyError) as error:
        from regsearch.spec.secrets import redact

        print(redact(str(error)), file=sys.stderr)
        sys.exit(2 if isinstance(error, InputError) else 1)
    finally:
        # Spares it a last walk, of most of a second, on the way out.
        gc.freeze()

"""The commands. Each imports what it needs, so that `--help` and `show` never wait for torch."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import fedhpo
from fedhpo.cli import collector
from fedhpo.cli.terminal import guarded, print_json, set_verbosity, write_any_text
from fedhpo.errors import ConfigError, FolderError, RunError

if TYPE_CHECKING:
    from fedhpo.config import CN

app = typer.Typer(
    help="Tune the hyperparameters of federated learning from one YAML file.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
_NEGATIVE_VALUES = {"ignore_unknown_options": True}  # the -1 of `grad.grad_clip -1` is no option
_DATA_SUFFIXES = (".csv", ".tsv", ".xlsx", ".parquet", ".arff", ".npz")
DEMO, STARTER = Path(__file__).with_name("demo.yaml"), Path("tune.yaml")

Words = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="CONFIG [KEY VALUE | KEY=VALUE]...",
        help="The YAML file, then overrides of its keys.",
        show_default=False,
    ),
]
ConfigFile = Annotated[str | None, typer.Option("--cfg", help="The YAML file, as an option.")]
ClientFile = Annotated[str | None, typer.Option("--client_cfg", help="Settings for each client.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Model = Annotated[str, typer.Argument(help="An experiment folder, or a model file.")]
Client = Annotated[str | None, typer.Option(help="Whose model, where clients have their own.")]
Overwrite = Annotated[
    bool, typer.Option("--overwrite", help="Delete the search in the folder, and start again.")
]
Retry = Annotated[
    bool, typer.Option("--retry-failed", help="Train the failed trials again, and go on.")
]
Extend = Annotated[
    bool, typer.Option("--extend", help="Go on under other hpo settings, reusing what was trained.")
]


def _load(words: list[str] | None, file: str | None, client_file: str | None) -> "CN":
    from fedhpo.config import load_config

    words = list(words or ())
    for word in words:
        if word.startswith("--"):
            raise ConfigError(f"There is no option {word}. See --help.")
    if file is None and not words:
        raise ConfigError(
            "Name a config file. `fedhpo init` writes one, and `fedhpo demo` needs none."
        )
    file = file or words.pop(0)
    if Path(file).suffix.lower() in _DATA_SUFFIXES:
        raise ConfigError(f"{file} is data, not a config. `fedhpo init` writes a config for it.")
    cfg = load_config(file, words, client_cfg=client_file)
    set_verbosity(cfg.verbose)
    return cfg


def _refuse_comparison(folder: str) -> None:
    """For the commands that take one search."""
    from fedhpo.analysis.compared.index import comparison_at, read_index

    if found := comparison_at(folder):
        first = found / read_index(found).methods[0].folder
        raise FolderError(f"{folder} holds a comparison. Each method has a subfolder, as {first}.")


def _tune(cfg: "CN", overwrite: bool, retry: bool = False, extend: bool = False) -> None:
    from fedhpo.analysis.compared.index import comparison_at
    from fedhpo.api.tune import prepare, start_of
    from fedhpo.cli.progress import search_display
    from fedhpo.cli.summary import print_summary

    start = start_of(overwrite, retry, extend)
    if comparison_at(cfg.hpo.working_folder):
        raise FolderError(
            f"{cfg.hpo.working_folder} holds a comparison. Go on with `fedhpo compare`, or choose "
            "another hpo.working_folder."
        )
    search = prepare(cfg)
    collector.started()
    with search_display(search) as progress:
        experiment = search.run(start, progress)
    print_summary(experiment)
    if experiment.winner is None:
        raise typer.Exit(1)


@app.command(context_settings=_NEGATIVE_VALUES)
def tune(
    words: Words = None,
    cfg: ConfigFile = None,
    client_cfg: ClientFile = None,
    overwrite: Overwrite = False,
    retry_failed: Retry = False,
    extend: Extend = False,
) -> None:
    """Run a search, or resume or extend it."""
    with guarded(resumable=True):
        _tune(_load(words, cfg, client_cfg), overwrite, retry_failed, extend)


@app.command(context_settings=_NEGATIVE_VALUES)
def compare(
    words: Words = None,
    cfg: ConfigFile = None,
    client_cfg: ClientFile = None,
    json: Json = False,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Delete the methods' searches, and start again.")
    ] = False,
    retry_failed: Retry = False,
    extend: Extend = False,
) -> None:
    """Tune each of compare.methods alike, and set their test scores side by side."""
    with guarded(resumable=True):
        from fedhpo.api.tune import start_of
        from fedhpo.cli.compared import run_comparison

        start = start_of(overwrite, retry_failed, extend)
        if not run_comparison(_load(words, cfg, client_cfg), start, json).scored:
            raise typer.Exit(1)


@app.command(context_settings=_NEGATIVE_VALUES)
def train(
    words: Words = None, cfg: ConfigFile = None, client_cfg: ClientFile = None, json: Json = False
) -> None:
    """Train one course, without a search."""
    with guarded():
        from fedhpo.api.train import run_course
        from fedhpo.cli.progress import progress_display
        from fedhpo.cli.summary import print_course

        config = _load(words, cfg, client_cfg)
        if not config.hpo.trainable:
            import torch  # noqa: F401
        collector.started()
        with progress_display(config) as progress:
            course = run_course(config, None, None, progress)
        if json:
            print_json(course.evaluation)
        else:
            print_course(course)
        if course.outcome.status == "diverged":
            raise RunError(
                f"The course diverged in round {course.outcome.round}. "
                "Try a lower train.optimizer.lr, or grad.grad_clip."
            )


@app.command(context_settings=_NEGATIVE_VALUES)
def check(
    words: Words = None, cfg: ConfigFile = None, client_cfg: ClientFile = None, json: Json = False
) -> None:
    """Validate config, space and data, and print the plan, without training."""
    with guarded():
        from fedhpo.cli.listings import print_plan, print_plans

        config = _load(words, cfg, client_cfg)
        (print_plans if config.compare.methods else print_plan)(config, json)


@app.command()
def show(
    folder: Annotated[str, typer.Argument(help="The folder of a search or a comparison.")],
    json: Json = False,
) -> None:
    """Print the summary of a finished or running experiment."""
    with guarded():
        from fedhpo.analysis.compared.index import comparison_at
        from fedhpo.analysis.experiment import Experiment
        from fedhpo.analysis.summary import summarize
        from fedhpo.cli.summary import print_summary

        if compared := comparison_at(folder):
            from fedhpo.analysis.compared.results import Comparison
            from fedhpo.cli.compared import print_comparison

            print_comparison(Comparison.open(compared), json)
            return
        experiment = Experiment.open(folder)
        if json:
            print_json(summarize(experiment))
        else:
            print_summary(experiment)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="FOLDER...", help="Experiment folders.")],
    output: Annotated[
        str | None,
        typer.Option(
            "-o", "--output", help="Default: report.html in the folder, or ./comparison.html."
        ),
    ] = None,
) -> None:
    """Write one self-contained HTML page; several folders are compared."""
    with guarded():
        from fedhpo.cli.report import write_report

        write_report(folders, output)


@app.command()
def predict(
    model: Model,
    rows: Annotated[
        str, typer.Argument(help="A table of new rows; for a model of arrays, an npz.")
    ],
    output: Annotated[
        str | None, typer.Option("-o", "--output", help="A CSV file. Default: standard output.")
    ] = None,
    client: Client = None,
    edges: Annotated[
        str | None, typer.Option(help="For a model of a graph's nodes: the edges between the rows.")
    ] = None,
) -> None:
    """Add a model's predictions to new rows, as in: fedhpo predict hpo new.csv -o scored.csv"""
    with guarded():
        from fedhpo.cli.predictions import write_predictions

        _refuse_comparison(model)
        collector.started()
        write_predictions(model, rows, output, client, edges)


@app.command()
def explain(
    folder: Annotated[str, typer.Argument(help="The folder of a finished search.")],
    json: Json = False,
) -> None:
    """Train what shows who gains by joining and what each key does, and add it to the report."""
    with guarded():
        from fedhpo.cli.explanation import print_explanation

        _refuse_comparison(folder)
        collector.started()
        print_explanation(folder, json)


@app.command()
def export(
    model: Model,
    output: Annotated[
        str, typer.Option("-o", "--output", help="The file to write.")
    ] = "model.onnx",
    client: Client = None,
) -> None:
    """Write the model's network as ONNX."""
    with guarded():
        from fedhpo.cli.predictions import write_onnx

        _refuse_comparison(model)
        collector.started()
        write_onnx(model, output, client)


@app.command()
def init(
    data_file: Annotated[
        str | None, typer.Argument(help="A table, a folder of tables, an npz or a LEAF folder.")
    ] = None,
    output: Annotated[Path, typer.Option("--output", "-o", help="The file to write.")] = STARTER,
    label: Annotated[
        list[str] | None, typer.Option(help="The column to predict; again for each further one.")
    ] = None,
    client: Annotated[str | None, typer.Option(help="The column that names the sites.")] = None,
    group: Annotated[
        str | None, typer.Option(help="A column, such as a patient's id, whose rows stay together.")
    ] = None,
    drop: Annotated[
        list[str] | None, typer.Option(help="A column to leave out; again for each further one.")
    ] = None,
) -> None:
    """Write a commented starter config, fitted to the data if that is given."""
    with guarded():
        from fedhpo.cli.guesses import Flags
        from fedhpo.cli.starter import write_starter

        write_starter(data_file, output, Flags(label or [], client, group, drop or []))


@app.command()
def options(prefix: Annotated[str, typer.Argument(help="Only keys that start so.")] = "") -> None:
    """List every config key with its default and help, and every registered name."""
    with guarded():
        from fedhpo.cli.listings import print_options

        print_options(prefix)


@app.command(context_settings=_NEGATIVE_VALUES)
def demo(
    overrides: Annotated[list[str] | None, typer.Argument(help="KEY VALUE or KEY=VALUE.")] = None,
    overwrite: Overwrite = False,
    extend: Extend = False,
) -> None:
    """Tune a small network on handwritten digits, split over 20 unlike clients."""
    with guarded(resumable=True):
        _tune(_load(overrides, str(DEMO), None), overwrite, extend=extend)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fedhpo {fedhpo.__version__}")
        raise typer.Exit


@app.callback()
def _common(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    """The `fedhpo` command."""
    write_any_text()
    with collector.whole_process():
        app(prog_name="fedhpo")

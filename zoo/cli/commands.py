"""What each command calls. Each imports its own job, so that none waits for another's libraries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from zoo.cli import results
from zoo.cli.progress import TerminalReporter
from zoo.errors import InputError
from zoo.recipes import catalog
from zoo.runs import comparison
from zoo.system import files


class Result(NamedTuple):
    document: Any  # for --json. An iterator is streamed as an array
    lines: Callable[[], Iterable[str]]  # for people
    problems: Sequence[str] = ()  # bad input that did not stop the command
    afterwards: Callable[[], None] | None = None  # work that goes on once the result has been shown


def train_command(network: str | None, **options: Any) -> Result:
    from zoo.training import runner
    from zoo.training.options import parse_options

    trained = runner.train(parse_options(network, _with_settings(options)), TerminalReporter())
    if not isinstance(trained, list):
        return Result(trained.to_json(), lambda: results.run(trained))
    summary = comparison.summarize_seeds([run.metrics for run in trained])
    document = {"runs": [run.to_json() for run in trained], "summary": summary}
    return Result(document, lambda: results.seeds(trained, summary))


def tune_command(network: str | None, **options: Any) -> Result:
    from zoo.tuning.search import tune

    search = tune(network, _with_settings(options), TerminalReporter())
    return Result(search.to_json(), lambda: results.format_search(search))


def evaluate_command(model: str, network: str | None, data: str | None, encoding: str | None) -> Result:
    from zoo.inference.evaluate import evaluate_model
    from zoo.inference.stored_model import find_stored_model

    metrics = evaluate_model(find_stored_model(model, network), data, TerminalReporter(), encoding)
    return Result(metrics, lambda: results.evaluation(metrics))


def predict_command(
    model: str,
    network: str | None,
    paths: list[str],
    output: Path | None,
    sheet: Path | None,
    overwrite: bool,
    encoding: str | None,
) -> Result:
    from zoo.inference import output_files
    from zoo.inference.predict import format_prediction, predict_sources
    from zoo.inference.stored_model import find_stored_model

    for path, suffix in ((output, ".csv"), (sheet, ".png")):
        if path:
            _check_name(path, suffix, overwrite)
    predicted = predict_sources(find_stored_model(model, network), paths, encoding)
    if sheet:
        output_files.write_sheet(predicted, sheet)
    if output:
        output = output_files.write_csv(predicted, output)  # another name, if Excel has this one open

    def iterate_lines() -> Iterator[str]:
        if output:
            yield f"Wrote {predicted.count:,} predictions to {output}"
            return
        suffixes = (f":{len(item.examples.x)}" if item.examples else "" for item in predicted.inputs)
        width = max(len(item.name + suffix) for item, suffix in zip(predicted.inputs, suffixes, strict=True))
        for prediction in predicted.iterate_predictions("none"):
            yield f"{prediction['input']:{width}}  {format_prediction(prediction, predicted.schema.kind == 'table')}"

    return Result(
        predicted.iterate_predictions(), iterate_lines, [item.error for item in predicted.inputs if item.error]
    )


def export_command(model: str, network: str | None, format: str, output: Path, overwrite: bool) -> Result:
    from zoo.inference.export import export_model
    from zoo.inference.stored_model import find_stored_model

    report = export_model(find_stored_model(model, network), format, output, overwrite)
    return Result(report, lambda: results.export(report))


def serve_command(models: list[str], network: str | None, host: str, port: int) -> Result:
    from zoo.server.listening import Server
    from zoo.server.offer import Offer

    offer = Offer(models, network)
    server = Server(offer, host, port)
    lines = [f"Open {server.url} in a browser. Ctrl-C stops the server."]
    if not server.is_private:
        lines.append(f"Anyone who can reach this computer can use it too, with no password: {server.url_for_others}")
    return Result({"url": server.url, "models": list(offer.models)}, lambda: lines, afterwards=server.run)


def list_command() -> Result:
    from zoo import data
    from zoo.recipes import recipe

    networks = {
        name: {
            "description": entry.description,
            "accepts": entry.accepts,
            "recipes": {each: recipe.load(name, each).description for each in recipe.names(name)},
        }
        for name, entry in catalog.NETWORKS.items()
    }
    document = {"networks": networks, "data": data.BUILT_IN}
    return Result(document, lambda: results.listing(document))


def runs_command(folder: str | None, plot: Path | None, overwrite: bool) -> Result:
    if plot:
        _check_name(plot, ".png", overwrite)
    rows = comparison.list_runs(folder)
    if plot:
        comparison.plot_runs(rows, plot)
    return Result(rows, lambda: [*results.runs(rows), *([f"Wrote {plot}"] if plot else [])])


def _check_name(path: Path, suffix: str, overwrite: bool) -> None:
    if path.suffix.lower() != suffix or path.is_dir():
        raise InputError(f"{path} must be the name of a {suffix} file.")
    files.check_output(path, overwrite)


def _with_settings(options: dict[str, Any]) -> dict[str, Any]:
    """Return the options, with each --set NAME=VALUE as one more."""
    from zoo.recipes import recipe, settings

    for pair in options.pop("set") or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        name = name.replace("-", "_")
        if not (name and equals):
            raise InputError(f"--set takes NAME=VALUE, such as optimizer=sgd, not {pair!r}.")
        if options.get(name) is not None or name in ("network", "reporter", "callbacks", "resume", "recipe"):
            raise InputError(f"{name} is given twice, or has an option of its own. Leave out --set {pair}.")
        is_text = name in recipe.TEXT_SETTINGS and not text.startswith(("'", '"'))
        options[name] = text if is_text else settings.parse(text)
    return options

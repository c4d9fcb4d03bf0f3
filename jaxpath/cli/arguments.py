"""The command line's grammar."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import jaxpath
from jaxpath.cli.commands import COMMANDS
from jaxpath.config.files import bundled_configs, bundled_sweeps
from jaxpath.errors import UserError, unknown_name

_SWITCHES = ("--list", "--average-views")  # Flags that take no value.
_OVERRIDES = "Any setting can be given as --config.KEY=VALUE, such as --config.%s."
_DATA = "a folder of tiles or a manifest"
_INPUT = "a tile, a folder or a manifest"
_MODEL = "a run or an export"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UserError(f"{message[0].upper()}{message[1:]}. See `{self.prog} --help`.")


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    """The command and its options. `overrides` holds the `--config.KEY` flags as text."""
    words, overrides = _take_overrides(words)
    parser, commands = _build_parsers()
    if not words or words[0] in ("-h", "--help", "--version"):
        parser.parse_args(words or ["--help"])
    name = _take_command(words)
    arguments = commands[name].parse_intermixed_args(words)
    return argparse.Namespace(command=name, overrides=overrides, **vars(arguments))


def _take_command(words: list[str]) -> str:
    """Remove and return the first word that is neither a flag nor a flag's value."""
    for position, word in enumerate(words):
        before = words[position - 1] if position else ""
        is_value = before.startswith("--") and "=" not in before and before not in _SWITCHES
        if not word.startswith("-") and not is_value:
            if word not in COMMANDS:
                raise unknown_name("command", word, COMMANDS)
            return words.pop(position)
    return "train"


def _take_overrides(words: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Accept the forms of `ml_collections.config_flags`, in any order."""
    others, overrides, remaining = [], {}, list(words)
    while remaining:
        word = remaining.pop(0)
        if word.startswith("--noconfig."):
            overrides[word.removeprefix("--noconfig.")] = "false"
        elif word.startswith("--config."):
            key, equals, value = word.removeprefix("--config.").partition("=")
            if not equals:
                has_value = remaining and not remaining[0].startswith("--")
                value = remaining.pop(0) if has_value else "true"
            overrides[key] = value
        else:
            others.append(word)
    return others, overrides


def _build_parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        prog="jaxpath",
        description="Train histopathology tile classifiers from noisy labels.",
        epilog="Without a command, jaxpath trains. Try: jaxpath --config demo",
    )
    parser.add_argument("--version", action="version", version=f"jaxpath {jaxpath.__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND")

    def command(name: str, job: str, epilog: str = "") -> _Parser:
        return subparsers.add_parser(
            name, help=job, description=job, epilog=epilog, allow_abbrev=False
        )

    train = command(
        "train", "Train, then evaluate. Run it again to resume.", _OVERRIDES % "train.epochs=3"
    )
    train.add_argument(
        "--config", metavar="FILE", help=f"a config file, or one of: {', '.join(bundled_configs())}"
    )
    train.add_argument("--data", metavar="PATH", help=_DATA)
    train.add_argument("--workdir", metavar="RUN", help="default: runs/<config or data name>")

    check = command(
        "check",
        "Say what is in a data set and what is wrong with it.",
        _OVERRIDES % "data.columns.label=diagnosis",
    )
    check.add_argument("data", metavar="PATH", help=_DATA)
    check.add_argument("--out", metavar="DIR", help="where to write check.json")

    audit = command(
        "audit",
        "Estimate how many labels are wrong, and rank those to re-check.",
        _OVERRIDES % "data.corrections=corrections.csv",
    )
    audit.add_argument("data", metavar="PATH", help=_DATA)
    audit.add_argument("--out", metavar="DIR", required=True, help="where to write the results")

    evaluate = command("evaluate", "Score a model, and write a report.")
    _add_evaluate_options(evaluate)

    predict = command("predict", "Classify tiles and whole slides.")
    predict.add_argument("run", metavar="RUN", help=_MODEL)
    predict.add_argument("inputs", metavar="INPUT", nargs="+", help=f"{_INPUT}, or a slide")
    predict.add_argument("--out", metavar="PATH", required=True, help="a .csv file or a folder")
    _add_slide_options(predict)

    embed = command("embed", "Write tiles' features.", _OVERRIDES % "data.image_size=96")
    embed.add_argument("model", metavar="RUN_OR_MODEL", help=f"{_MODEL}, a backbone or weights")
    embed.add_argument("inputs", metavar="INPUT", nargs="+", help=_INPUT)
    embed.add_argument("--out", metavar="PATH", required=True, help=".npz, .npy, .csv or a folder")

    export = command("export", "Write a model that travels without its run, and that timm loads.")
    export.add_argument("run", metavar="RUN")
    export.add_argument("--out", metavar="DIR", required=True)
    export.add_argument("--network", metavar="NAME", help="only this one of a method's two")

    _add_tile_options(command("tile", "Cut slides into tiles, labelled by QuPath annotations."))
    for shared in (train, audit, evaluate, predict, embed):
        _add_cluster_options(shared)

    job = "Train a grid of settings, seeds and folds. Run it again to go on."
    _add_sweep_options(command("sweep", job, _OVERRIDES % "train.epochs=3"))
    _add_compare_options(command("compare", "Tabulate and plot finished runs."))
    return parser, subparsers.choices


def _add_evaluate_options(evaluate: _Parser) -> None:
    add = evaluate.add_argument
    add("run", metavar="RUN", help=_MODEL)
    add("--data", metavar="PATH", help=f"{_DATA}; default: the run's test split")
    add("--out", metavar="DIR", help="where to write the results")
    add("--positive", metavar="CLASS", help="of two classes, the one to detect")
    add("--sensitivity", metavar="0.95", type=float, help="what its threshold must reach")
    add("--pooling", choices=("mean", "max"), help="of tiles into slides and patients")
    add("--average-views", action="store_true", help="over each tile's eight flips and turns")
    add("--shift-tiles", metavar="256", type=int, help="to score restained and blurred too")


def _add_tile_options(tile: _Parser) -> None:
    add = tile.add_argument
    add("slides", metavar="SLIDE", nargs="+", help="a slide, or a folder of them")
    add("--out", metavar="DIR", required=True, help="where to write the tiles and manifest.csv")
    add("--annotations", metavar="PATH", help="GeoJSON, or a folder; default: beside each slide")
    add("--size", metavar="224", type=int, help="the tiles' side in pixels")
    add("--microns-per-pixel", metavar="0.5", type=float, help="the tiles' resolution")
    add("--least-cover", metavar="0.75", type=float, help="share of a tile that its class covers")
    _add_slide_options(tile)


def _add_slide_options(command: _Parser) -> None:
    add = command.add_argument_group("whole slides").add_argument
    add("--slide-microns-per-pixel", metavar="MPP", type=float, help="in place of the files' own")
    add("--least-tissue", metavar="0.25", type=float, help="share of a tile; 0 keeps every tile")


def _add_cluster_options(command: _Parser) -> None:
    add = command.add_argument_group("several processes").add_argument
    add("--cluster", choices=("slurm", "tpu"), help="find the others from this environment")
    add("--coordinator", metavar="HOST:PORT", help="or name process 0, with the next two")
    add("--processes", metavar="N", type=int)
    add("--process-id", metavar="I", type=int)


def _add_sweep_options(sweep: _Parser) -> None:
    add = sweep.add_argument
    names = ", ".join(bundled_sweeps() + bundled_configs())
    add("--config", metavar="FILE", help=f"a sweep definition or config file, or one of: {names}")
    add("--data", metavar="PATH", help=_DATA)
    add("--workdir", metavar="DIR", help="default: runs/sweeps/<config or data name>")
    add("--results", metavar="DIR", help="keep a small record of each finished cell here")
    add("--grid", metavar="KEY=A,B", type=_axis, action="append", default=[], help="an axis")
    add("--seeds", metavar="0,1,2", type=_numbers, help="each sets seed and data.noise.seed")
    add("--folds", metavar="K", type=int, help="cross-validate")
    add("--index", metavar="N", type=_numbers, help="only this cell, or these: 0,4")
    add("--list", action="store_true", help="show each cell's index and state, and train none")


def _add_compare_options(compare: _Parser) -> None:
    add = compare.add_argument
    add("runs", metavar="RUN", nargs="+", help="a run folder, a record, or a folder of either")
    add("--out", metavar="DIR", help="where to write the table in every format, and the figures")
    add("--baseline", metavar="NAME", help="a row's name, or KEY=VALUE; default: the first row")
    add("--metric", metavar="NAME", default="accuracy", help="accuracy or balanced_accuracy")
    add("--also", metavar="f1,auroc", type=_values, default=[], help="further metrics")
    add("--where", metavar="KEY=A,B", type=_axis, action="append", default=[], help="only these")


def _axis(text: str) -> tuple[str, list[str]]:
    key, equals, values = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"give KEY=VALUE or KEY=A,B, not {text!r}")
    return key, _values(values)


def _values(text: str) -> list[str]:
    """Split at the commas outside brackets, so that a value may be a list."""
    values: list[str] = []
    for piece in text.split(","):
        if values and sum(map(values[-1].count, "([")) > sum(map(values[-1].count, ")]")):
            values[-1] += f",{piece}"
        else:
            values.append(piece)
    return [value.strip() for value in values]


def _numbers(text: str) -> list[int]:
    try:
        return [int(value) for value in _values(text)]
    except ValueError:
        raise argparse.ArgumentTypeError(f"give whole numbers, as 0,1,2, not {text!r}") from None

"""Say what is in a data set and what is wrong with it, before any training."""

import collections
import dataclasses
import textwrap
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from ml_collections import ConfigDict

from jaxpath.atomic import write_json
from jaxpath.config.data import data_defaults
from jaxpath.data import findings
from jaxpath.data.groups import find_leaks, hidden_leaks, with_groups
from jaxpath.data.problems import Problem, counted, some_of
from jaxpath.data.sources import read_source
from jaxpath.data.sources.in_memory import Data, as_source
from jaxpath.data.splits import assign_splits, check_split_settings
from jaxpath.data.store import Store
from jaxpath.data.table import GROUPS, SPLITS
from jaxpath.errors import UserError

_SHOWN_OF_A_KIND = 5
_NO_SPLIT = "no split"


@dataclasses.dataclass(frozen=True)
class CheckReport:
    """The content of check.json. Every mapping gives numbers of tiles.

    Attributes:
        description: The kind of source.
        n: All the tiles that the source names, readable or not.
        classes: By class.
        unlabelled: The tiles in no class.
        splits: By the source's own split, then by class.
        planned_splits: The same for the splits that training would use, before any limit.
        groups: By "patient", "slide" and "site", where known, then by name.
        sizes: By size, as "700x460".
        modes: By pixel format, as "RGB" or "L;16".
        problems: Every fault found.
    """

    description: str
    n: int
    classes: dict[str, int]
    unlabelled: int
    splits: dict[str, dict[str, int]]
    planned_splits: dict[str, dict[str, int]]
    groups: dict[str, dict[str, int]]
    sizes: dict[str, int]
    modes: dict[str, int]
    problems: list[Problem]

    def summary(self) -> str:
        """The counts, and the first few problems of each kind."""
        return "\n".join([*self._content_lines(), "", *self._problem_lines()])

    def _content_lines(self) -> Iterator[str]:
        unlabelled = f", {self.unlabelled:,} unlabelled" if self.unlabelled else ""
        yield f"{counted(self.n, 'tile')}{unlabelled} ({self.description})"
        if self.groups:
            yield "Groups: " + ", ".join(counted(len(n), kind) for kind, n in self.groups.items())
        for title, counts in (("Sizes", self.sizes), ("Modes", self.modes)):
            if counts:
                yield f"{title}: " + some_of([f"{name} ({n:,})" for name, n in counts.items()])
        if self.classes:
            given = {} if self.splits.keys() == {_NO_SPLIT} else self.splits
            yield ""
            yield _table({"all": self.classes, **given})
        if self.planned_splits and self.planned_splits != self.splits:
            yield "\nTraining would use:"
            yield _table(self.planned_splits)

    def _problem_lines(self) -> Iterator[str]:
        by_kind = collections.defaultdict(list)
        for problem in self.problems:
            by_kind[problem.kind].append(problem)
        if not by_kind:
            yield "No problems found."
        for kind, problems in by_kind.items():
            tiles = len({path for problem in problems for path in problem.paths})
            yield f"{kind} ({counted(tiles, 'tile')})" if tiles else kind
            for problem in problems[:_SHOWN_OF_A_KIND]:
                yield textwrap.indent(problem.message, "  ")
            if (more := len(problems) - _SHOWN_OF_A_KIND) > 0:
                yield f"  and {more:,} more: --out DIR writes them all to DIR/check.json"


def check(data: ConfigDict | Data, out: str | Path | None = None) -> CheckReport:
    """Read every tile of a data set and report all of its faults at once.

    Args:
        data: Anything that `train` takes as data, or the `data` section of a config.
        out: A folder to write check.json in.
    """
    if not isinstance(data, ConfigDict):
        path, data = as_source(data), data_defaults()
        data.path = path
    if out is not None:
        _make_folder(Path(out))
    problems: list[Problem] = []
    table = read_source(data, lambda *fault: problems.append(Problem(*fault)))
    store = Store(table, data.path)
    rows, facts, unreadable = store.survey(table.rows)
    rows = with_groups(rows, store.families(facts))
    problems += [
        *findings.unreadable_tiles(unreadable),
        *find_leaks(rows),
        *hidden_leaks(table),
        *findings.copies(rows, facts),
        *findings.confined_classes(rows),
        *findings.missing_classes(rows),
        *findings.blank_tiles(rows, facts),
        *findings.mixed_formats(rows, facts),
    ]
    try:
        planned = _planned_splits(rows, data.split)
    except UserError as error:
        planned = {}
        problems.append(Problem("cannot_split", str(error), []))
    report = CheckReport(
        description=table.description,
        n=len(table.rows),
        classes=_counts(table.rows["label"]),
        unlabelled=int((table.rows["label"] == "").sum()),
        splits=_counts_by_split(table.rows),
        planned_splits=planned,
        groups={name: counts for name in GROUPS if (counts := _counts(table.rows[name]))},
        sizes=dict(collections.Counter(findings.sizes(facts).tolist()).most_common()),
        modes=dict(collections.Counter(facts["mode"].astype(str).tolist()).most_common()),
        problems=problems,
    )
    if out is not None:
        write_json(Path(out) / "check.json", dataclasses.asdict(report))
    return report


def _make_folder(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"Cannot make the folder {out}: {error.strerror}. Name another.") from None


def _planned_splits(rows: pd.DataFrame, settings: ConfigDict) -> dict[str, dict[str, int]]:
    rows = rows if settings.keep_given else rows.assign(split="")
    check_split_settings(rows, settings)
    return _counts_by_split(assign_splits(rows[rows["label"] != ""], settings))


def _counts(names: pd.Series) -> dict[str, int]:
    return dict(sorted(collections.Counter(names[names != ""].tolist()).items()))


def _counts_by_split(rows: pd.DataFrame) -> dict[str, dict[str, int]]:
    counts = {split: _counts(rows["label"][rows["split"] == split]) for split in (*SPLITS, "")}
    return {split or _NO_SPLIT: classes for split, classes in counts.items() if classes}


def _table(columns: dict[str, dict[str, int]]) -> str:
    counts = pd.DataFrame(columns).fillna(0).astype(int).sort_index()
    return counts.map("{:,}".format).to_string(col_space=7)

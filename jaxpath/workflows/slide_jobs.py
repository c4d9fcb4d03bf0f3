"""Work on many slides: a bad one is reported, the rest finish, and finished ones are skipped."""

import collections
import contextlib
import dataclasses
import hashlib
import json
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import openslide

from jaxpath.atomic import write_json
from jaxpath.data.problems import counted
from jaxpath.data.sources.listing import list_folder
from jaxpath.errors import UserError, require
from jaxpath.slides.reading import Slide, is_slide

logger = logging.getLogger(__name__)

SUMMARY, HEAT_MAP, TABLE = ".summary.json", ".heatmap", ".tiles.csv"
LEAST_TISSUE = 0.25
_SAMPLED_BYTES = 2**20

Summary = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class SlideReading:
    """How to read slides.

    Attributes:
        slide_microns_per_pixel: In place of what the files say.
        least_tissue: The share of a tile that must be tissue; 0 keeps every tile.
    """

    slide_microns_per_pixel: float | None = None
    least_tissue: float = LEAST_TISSUE

    def __post_init__(self) -> None:
        microns = self.slide_microns_per_pixel
        require(
            microns is None or 0 < microns < 1000, "--slide-microns-per-pixel", microns, "above 0"
        )
        require(0 <= self.least_tissue <= 1, "--least-tissue", self.least_tissue, "from 0 to 1")


def find_slides(inputs: Sequence[str]) -> tuple[list[str], list[str]]:
    """The slides among files and folders, and the other inputs."""
    slides, others = list[str](), list[str]()
    for given in inputs:
        if not (path := Path(given).expanduser()).is_dir():
            (slides if is_slide(path) else others).append(given)
            continue
        listing = list_folder(given)
        files = [file for file in listing.images + listing.others if is_slide(listing.root / file)]
        slides += listing.paths(sorted(files))
        if not files:
            others.append(given)
            continue
        images = listing.paths(sorted(set(listing.images) - set(files)))
        others += [image for image in images if not image.endswith(f"{HEAT_MAP}.png")]
    return list(dict.fromkeys(slides)), others


@dataclasses.dataclass(frozen=True)
class SlideJob:
    """Each slide's files lie in `folder`, under its name and one of `suffixes`.

    Attributes:
        recipe: For a slide's path, all else that its results depend on, as JSON values.
        work: Given a slide, its path and its files' stem, writes them and returns a summary.
    """

    folder: Path
    suffixes: Sequence[str]
    reading: SlideReading
    recipe: Callable[[Path], Mapping[str, Any]]
    work: Callable[[Slide, Path, Path], Summary]

    def run(self, slides: Sequence[str]) -> dict[str, str]:
        """Do this process's share of the slides. Return the faults by path."""
        faults, stems = {}, collections.Counter(Path(each).stem.casefold() for each in slides)
        for given in slides[jax.process_index() :: jax.process_count()]:
            try:
                self._do(given, has_namesake=stems[Path(given).stem.casefold()] > 1)
            except (UserError, OSError, openslide.OpenSlideError) as error:
                faults[given] = str(error)
                logger.warning("%s failed: %s", given, error)
        return faults

    def finished(self) -> list[Summary]:
        """Every finished slide in the folder, from this call or another."""
        stored = map(_read_summary, sorted(self.folder.glob(f"[!.]*{SUMMARY}")))
        return [each for each in stored if each.get("finished")]

    def _do(self, given: str, has_namesake: bool) -> None:
        path = Path(given).expanduser()
        identity = {"jaxpath": "slide", "fingerprint": _fingerprint(path)}
        stem = self.folder / path.stem
        owner = _read_summary(with_suffix(stem, SUMMARY)).get("fingerprint")
        if owner != identity["fingerprint"] and (owner or has_namesake):
            stem = self.folder / f"{path.stem}-{identity['fingerprint'][:8]}"
        summary_file = with_suffix(stem, SUMMARY)
        files = [with_suffix(stem, suffix) for suffix in (*self.suffixes, SUMMARY)]
        earlier, recipe = _read_summary(summary_file), {**self.recipe(path), **vars(self.reading)}
        if earlier.get("finished") and earlier["recipe"] == recipe and all(map(Path.exists, files)):
            logger.info("%s is already done.", given)
            return
        if not earlier and (taken := next(filter(Path.exists, files), None)):
            raise UserError(f"{taken} is not an earlier result. Choose another --out.")
        with contextlib.closing(Slide(path, self.reading.slide_microns_per_pixel)) as slide:
            facts = {"name": stem.name, "path": given, "microns_per_pixel": slide.microns_per_pixel}
            write_json(summary_file, identity)
            summary = self.work(slide, path, stem)
        write_json(summary_file, identity | facts | summary | {"recipe": recipe, "finished": True})
        log = logger.info if summary["tiles"] else logger.warning
        log("%s: %s.", given, counted(summary["tiles"], "tile"))


def with_suffix(stem: Path, suffix: str) -> Path:
    """Slides' names often hold dots, so nothing is replaced."""
    return stem.with_name(stem.name + suffix)


def raise_faults(faults: Mapping[str, str], total: int) -> None:
    if faults:
        lines = [f"  {path}: {fault}" for path, fault in faults.items()]
        heading = f"{len(faults):,} of {counted(total, 'slide')} failed; any others are done."
        raise UserError("\n".join([heading, *lines]))


def _read_summary(path: Path) -> Summary:
    with contextlib.suppress(FileNotFoundError, ValueError):
        content = json.loads(path.read_bytes())
        if isinstance(content, dict) and content.get("jaxpath") == "slide":
            return content
    return {}


def _fingerprint(path: Path) -> str:
    """From the file's size and its two ends, so that a slide is known after a move."""
    with path.open("rb") as file:
        start, size = file.read(_SAMPLED_BYTES), file.seek(0, os.SEEK_END)
        file.seek(max(size - _SAMPLED_BYTES, 0))
        return hashlib.sha256(b"%d" % size + start + file.read()).hexdigest()[:16]

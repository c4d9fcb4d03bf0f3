"""From `data.path` to the reader that suits it."""

import dataclasses
import logging
from pathlib import Path

from ml_collections import ConfigDict

from jaxpath.cache import cache_dir
from jaxpath.data.problems import Problem, some_of
from jaxpath.data.sources import download, in_memory, listed_sets, named_sets, tfds
from jaxpath.data.sources.faults import OnProblem, report, warn_left_out
from jaxpath.data.sources.listing import (
    SLIDE_SUFFIXES,
    TILE_SUFFIXES,
    Listing,
    is_image,
    list_folder,
)
from jaxpath.data.sources.manifest import read_manifest
from jaxpath.data.sources.own_folder import read_own_folder
from jaxpath.data.sources.pcam import PCAM_FILE, read_pcam
from jaxpath.data.sources.settings import allow_only
from jaxpath.data.sources.synthetic import demo_manifest
from jaxpath.data.table import TileTable
from jaxpath.errors import UserError, unknown_name

logger = logging.getLogger(__name__)

SCHEMES = ("download:", in_memory.SCHEME, "synthetic:", "tfds:")
ARCHIVE_SUFFIXES = (".7z", ".gz", ".rar", ".tar", ".tgz", ".zip")
# Each gives None unless the folder is its data set.
PUBLISHED_SETS = (
    listed_sets.read_chaoyang,
    listed_sets.read_food101,
    named_sets.read_breakhis,
    named_sets.read_kather,
    named_sets.read_lc25000,
    named_sets.read_nct_crc,
)


def read_source(data: ConfigDict, on_problem: OnProblem | None = None) -> TileTable:
    """The tiles at `data.path`, without reading their pixels.

    Args:
        data: The `data` section of a config.
        on_problem: Takes the kind, message and paths of each fault in how the tiles are
            described, such as one path with two labels. The table is then a best effort. Without
            it, the faults are raised together.
    """
    if not data.path:
        raise UserError("No data is given. Pass --data with a folder or a manifest.")
    faults: list[Problem] = []
    if data.path.startswith(in_memory.SCHEME):
        table = in_memory.read_stored(data, faults)
    elif data.path.startswith(SCHEMES):
        table = _read_named(data)
    elif Path(data.path).expanduser().is_dir():
        table = read_folder(list_folder(data.path), data, faults)
    else:
        table = read_file(data, faults)
    report(faults, on_problem)
    return table


def read_folder(listing: Listing, data: ConfigDict, faults: list[Problem]) -> TileTable:
    if packed := _pcam_files(listing):
        warn_left_out(listing.paths(listing.images), "as they are not part of PatchCamelyon")
        return read_pcam(packed, data)
    if not listing.images:
        infos = [listing.root / file for file in listing.others if file.endswith(tfds.INFO)]
        if len(infos) == 1 and tfds.is_prepared(infos[0].parent):
            return tfds.read_tfds(infos[0].parent, data)
        raise _no_tiles(listing)
    slides = [file for file in listing.others if file.lower().endswith(SLIDE_SUFFIXES)]
    warn_left_out(listing.paths(slides), "as whole slides are not tiles")
    for read in PUBLISHED_SETS:
        if (table := read(listing, data, faults)) is not None:
            return table
    return read_own_folder(listing, data, faults)


def read_file(data: ConfigDict, faults: list[Problem], *, needs_labels: bool = True) -> TileTable:
    file = Path(data.path).expanduser()
    if not file.is_file():
        raise UserError(f"There is no file or folder at {data.path} (that is, {file.absolute()}).")
    if match := PCAM_FILE.fullmatch(file.name):
        split = file.parent.resolve().glob(f"*_{match[1]}_*")
        return read_pcam([part for part in split if PCAM_FILE.fullmatch(part.name)], data)
    if file.name.lower().endswith(ARCHIVE_SUFFIXES):
        raise UserError(f"{data.path} is an archive. Unpack it and give the folder.")
    if file.name.lower().endswith(SLIDE_SUFFIXES):
        raise UserError(f"{data.path} is a whole slide. Cut it up first, with `jaxpath tile`.")
    if is_image(file.name) or file.suffix.lower() in (".h5", ".hdf5", ".json", ".npy", ".npz"):
        raise UserError(f"{data.path} is no manifest. Give a folder, or a CSV, TSV or xlsx table.")
    return read_manifest(file, data, faults, needs_labels=needs_labels)


def _read_named(data: ConfigDict) -> TileTable:
    if data.path.startswith("tfds:"):
        return tfds.read_tfds(tfds.prepared_folder(data.path.removeprefix("tfds:")), data)
    if data.path == "download:pcam":
        allow_only(data, "PatchCamelyon")
        folder = cache_dir("downloads")
        download.fetch(download.pcam_files(), folder)
        return read_pcam(_pcam_files(list_folder(str(folder))), data)
    if data.path == "synthetic:demo":
        allow_only(data, "the synthetic set")
        manifest = demo_manifest()
        description = "synthetic H&E-like tiles"
        logger.info("The synthetic tiles are listed in %s.", manifest)
        return dataclasses.replace(read_manifest(manifest, data, []), description=description)
    raise unknown_name("data source", data.path, ["download:pcam", "synthetic:demo", "tfds:NAME"])


def _pcam_files(listing: Listing) -> list[Path]:
    """PatchCamelyon's files, unless only its labels lie beside tiles that were taken out of it."""
    matches = {file: PCAM_FILE.fullmatch(file.rpartition("/")[2]) for file in listing.others}
    parts = {file: match[2] for file, match in matches.items() if match}
    return [listing.root / file for file in parts if "x" in parts.values() or not listing.images]


def _no_tiles(listing: Listing) -> UserError:
    holds = f"It holds {some_of(listing.others)}." if listing.others else "It is empty."
    return UserError(
        f"{listing.given} has no tiles ({', '.join(TILE_SUFFIXES)}). {holds} Unpack any archive, "
        "cut whole slides with `jaxpath tile`, or give a manifest's own path."
    )

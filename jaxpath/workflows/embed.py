"""`embed`: the features of tiles, from a run, an export or published weights."""

import tempfile
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd

from jaxpath import cluster
from jaxpath.atomic import replacing
from jaxpath.config.overrides import flatten
from jaxpath.data.preprocessing import Preprocessing
from jaxpath.data.sources.listing import run_config
from jaxpath.data.sources.tables import write_table
from jaxpath.devices import Devices
from jaxpath.errors import UserError, require
from jaxpath.models.backbones import BACKBONES
from jaxpath.workflows.configure import configure
from jaxpath.workflows.load import Trained, load
from jaxpath.workflows.predictor import Encoder, Features, Inputs, table_of
from jaxpath.workflows.results import header_of
from jaxpath.workflows.starting_point import starting_point

PUBLISHED_SIZE = 224
_ENCODER_KEYS = ("model.", "data.image_size", "data.crop_fraction")
_ROWS_AT_ONCE = 2000


def embed(
    model: Trained,
    inputs: Inputs,
    out: str | Path | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Features:
    """The pooled features of each tile. With `out`, they are held on disk and not in memory.

    Args:
        model: A run or an export; a backbone's name, for its ImageNet weights; or other weights.
        out: A `.npz`, `.npy` or `.csv` file, or a folder for `features.npy`.
        overrides: How to read the inputs. With weights, also `model.*` and `data.image_size`.
    """
    overrides = flatten(overrides or {})
    destination = None if out is None else _destination(out)
    if isinstance(model, str | Path) and not run_config(Path(model).expanduser()):
        own = {key: overrides.pop(key) for key in list(overrides) if key.startswith(_ENCODER_KEYS)}
        encoder = _published(str(model), own)
    else:
        encoder = load(model).encoder
    table = table_of(inputs, overrides)
    Devices().announce()
    if not destination:
        return encoder.on_table(table)
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=destination.parent) as scratch:
        shape = len(table.rows), encoder.backbone.features
        for _ in range(0, shape[0], _ROWS_AT_ONCE):  # A full disk would kill a mapped write.
            scratch.write(bytes(4 * shape[1] * min(_ROWS_AT_ONCE, shape[0])))
        result = encoder.on_table(table, np.memmap(scratch, np.float32, "r+", shape=shape))
    cluster.by_leader(_write, result, destination)
    return result


def _published(weights: str, overrides: Mapping[str, Any]) -> Encoder:
    names = [name for name, each in BACKBONES.items() if weights in (name, each.imagenet)]
    if not names and "model.name" not in overrides:
        raise UserError(
            f"{weights} is no run, export or backbone. If it names weights, give their backbone "
            "too, as in --config.model.name=vit_small."
        )
    given = {"model.name": names[0]} if names else {"model.weights": weights}
    config = configure({"data.image_size": PUBLISHED_SIZE, **given}, overrides)
    size, fraction = config.data.image_size, config.data.crop_fraction
    require(0 < fraction <= 1, "data.crop_fraction", fraction, "above 0 and at most 1")
    start = starting_point(config.model, size)
    return Encoder(
        start.backbone, start.variables(jax.random.key(0)), Preprocessing(size, fraction)
    )


def _destination(out: str | Path) -> Path:
    """Only earlier features may be replaced."""
    path = Path(out).expanduser()
    if path.is_dir() or not (path.suffix or path.exists()):
        path /= "features.npy"
    if path.suffix == ".npy":
        paths = _paths_file(path)
        is_free = header_of(paths) == ["path"] if paths.exists() else not path.exists()
    elif path.suffix == ".npz":
        is_free = not path.exists() or (
            zipfile.is_zipfile(path) and _members(path) == {*Features._fields}
        )
    elif path.suffix == ".csv":
        names = header_of(path) if path.exists() else _columns(1)
        is_free = len(names) > 1 and names == _columns(len(names) - 1)
    else:
        raise UserError(f"--out must be a .npz, .npy or .csv file, or a folder, not {out}.")
    if not is_free:
        raise UserError(f"{path} would replace more than earlier features. Choose another --out.")
    return path


def _write(result: Features, path: Path) -> None:
    paths, features = result
    with replacing(path) as partial:
        if path.suffix == ".npz":
            np.savez(partial, paths=np.array(paths), features=features)
        elif path.suffix == ".npy":
            np.save(partial, features)
            write_table(pd.DataFrame({"path": paths}), _paths_file(path))
        else:
            table = pd.DataFrame(features, columns=_columns(features.shape[1])[1:], copy=False)
            table.insert(0, "path", paths)
            write_table(table, partial)


def _paths_file(features: Path) -> Path:
    return features.with_suffix(".paths.csv")


def _members(archive: Path) -> set[str]:
    with np.load(archive) as arrays:
        return set(arrays)


def _columns(width: int) -> list[str]:
    return ["path", *(f"f{index}" for index in range(width))]

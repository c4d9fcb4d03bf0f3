"""What classifiers lose when their test tiles are restained.

    python -m benchmarks.stain_shift runs/sweeps/pcam_sobel

The shifts are synthetic: they scale the haematoxylin and the eosin in every pixel, and leave out
whatever else differs between hospitals.
"""

import argparse
import collections
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, UInt8

import jaxpath
from jaxpath.augment.stain import restain
from jaxpath.data.batches import image_chunks
from jaxpath.evaluation.bootstrap import estimate_accuracies
from jaxpath.process import keep_freed_memory
from jaxpath.workflows.evaluate import reopen_data
from jaxpath.workflows.summaries import RECORD_FILE, read_record

# The factors on haematoxylin and eosin.
SHIFTS = {
    "paler": (0.7, 0.7),
    "darker": (1.3, 1.3),
    "bluer": (1.3, 0.7),
    "pinker": (0.7, 1.3),
}
Pixels = UInt8[np.ndarray, "tiles side side 3"]


def restained(images: Pixels, factors: tuple[float, float]) -> Pixels:
    shifted = jax.jit(restain)(images / np.float32(255), np.array([*factors, 1]), np.zeros(3))
    return np.rint(255 * np.asarray(shifted)).astype(np.uint8)


def hits_by_shift(folder: Path) -> tuple[dict[str, Bool[np.ndarray, " tiles"]], pd.Series]:
    """Which test tiles a run gets right under each shift, and the tiles' groups."""
    run = jaxpath.load(folder)
    data = reopen_data(folder, run.record, run.config.data.path)
    tiles, inference = data.tiles("test"), run.inference(run.selected)
    hits = {"none": inference.on_tiles(tiles).argmax(-1) == tiles.labels}
    for shift, factors in SHIFTS.items():
        chunks = (restained(each, factors) for each in image_chunks(tiles, inference.batch_size))
        hits[shift] = inference.on_chunks(chunks).argmax(-1) == tiles.labels
    return hits, data.rows.set_index("path")["group"][list(tiles.paths)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sweep", type=Path, help="a finished sweep of variants and seeds")
    records = sorted(parser.parse_args().sweep.glob(f"*/{RECORD_FILE}"))
    keep_freed_memory()

    recipes: dict[tuple[str, str], dict] = collections.defaultdict(dict)
    for path in records:
        summary, (hits, groups) = read_record(path), hits_by_shift(path.parent)
        for shift, each in hits.items():
            recipes[summary.variant, shift][summary.settings["seed"]] = each
    strata = np.zeros(len(groups), int)
    estimates = estimate_accuracies(list(recipes.values()), strata, pd.factorize(groups)[0])

    by_row = dict(zip(recipes, estimates, strict=True))
    for (variant, shift), estimate in by_row.items():
        unshifted = by_row[variant, "none"]
        low, high = 100 * np.array(estimate.interval_over(unshifted))
        change = f"{100 * (estimate.mean - unshifted.mean):+.2f} [{low:+.2f}, {high:+.2f}]"
        print(f"{variant}, {shift}: {100 * estimate.mean:.2f}%, change {change}")


if __name__ == "__main__":
    main()

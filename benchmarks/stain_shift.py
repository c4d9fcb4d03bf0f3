"""What classifiers lose when their test tiles are restained.

    python -m benchmarks.stain_shift runs/sweeps/pcam_sobel

The shifts are synthetic: they scale the haematoxylin and the eosin in every pixel, and leave out
whatever else differs between hospitals.
"""

import argparse
import collections
from pathlib import Path

import numpy as np
import pandas as pd
from jaxtyping import Bool

from jaxpath.evaluation.bootstrap import estimate_accuracies
from jaxpath.evaluation.perturbation import STAIN_SHIFTS, shifts
from jaxpath.process import keep_freed_memory
from jaxpath.workflows.load import Run
from jaxpath.workflows.run_folder import reopen_data
from jaxpath.workflows.summaries import RECORD_FILE, read_record


def hits_by_shift(folder: Path) -> tuple[dict[str, Bool[np.ndarray, " tiles"]], pd.Series]:
    """Which test tiles a run gets right under each shift, and the tiles' groups."""
    run = Run(folder)
    data = reopen_data(folder, run.record)
    tiles, inference, changes = data.tiles("test"), run.model.inference(), shifts(3)
    hits = {
        name: inference.on_tiles(tiles, change=changes[name]).argmax(-1) == tiles.labels
        for name in ("unchanged", *STAIN_SHIFTS)
    }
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
        unshifted = by_row[variant, "unchanged"]
        low, high = 100 * np.array(estimate.interval_over(unshifted))
        change = f"{100 * (estimate.mean - unshifted.mean):+.2f} [{low:+.2f}, {high:+.2f}]"
        print(f"{variant}, {shift}: {100 * estimate.mean:.2f}%, change {change}")


if __name__ == "__main__":
    main()

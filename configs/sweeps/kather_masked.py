"""`kather_mixmae_cpu` against no pretraining, and the masked methods at an equal budget.

    python launch.py sweep --config kather_masked --data kather-grey

Every method gets the same views, optimiser and fine-tuning. `docs/results.md` has the table.
"""

from typing import Any

from jaxpath.config.grid import Grid
from jaxpath.configs.kather_mixmae_cpu import get_config

__all__ = ["get_config", "get_grid"]

# These take about as long as the 40 epochs of `kather_contrastive`.
EQUAL_BUDGET = {"pretrain.epochs": 60}


def get_grid() -> Grid:
    compared: dict[str, dict[str, Any]] = {
        "MixMAE": {},
        "MAE": {"method": {"name": "mae", "decoder_width": 64, "decoder_depth": 1}},
        "BEiT": {"method": {"name": "beit", "codes": 256}},
    }
    variants = {
        "ViT, no pretraining": {"pretrain.epochs": 0},
        "MixMAE, full length": {},
        **{name: EQUAL_BUDGET | settings for name, settings in compared.items()},
    }
    return Grid(variants=variants, seeds=(1, 2, 3), seed_keys=("seed",))

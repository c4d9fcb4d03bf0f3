"""`kather_svcmc_cpu` against no pretraining, and the contrastive methods at an equal budget.

    python launch.py sweep --config kather_contrastive --data kather-grey

Every method gets the same views, optimiser and fine-tuning. `docs/results.md` has the table.
"""

from typing import Any

from jaxpath.config.grid import Grid
from jaxpath.configs.kather_svcmc_cpu import get_config

__all__ = ["get_config", "get_grid"]

EQUAL_BUDGET = {"pretrain.epochs": 40}


def get_grid() -> Grid:
    # Random weights need more steps, and larger ones, to converge.
    control = {"pretrain.epochs": 0, "train.epochs": 200, "train.learning_rate": 1e-2}
    plain_control = {"train.epochs": 100, "train.learning_rate": 3e-3, "method.sobel": False}
    moco_v3 = {
        "name": "moco_v3",
        "temperature": 0.2,
        "hidden_width": 256,
        "projection_width": 64,
        "first_view": (),
        "second_view": (),
    }
    compared: dict[str, dict[str, Any]] = {
        "SVCMC": {},
        "SVCMC, no Sobel": {"method.sobel": False},
        "SVCMC, no momentum encoder": {"method.momentum_encoder": False},
        "SVCMC, no dynamic weights": {"method.dynamic_weights": False},
        "MoCo v3": {"method": moco_v3},
        "SimCLR": {"method": {"name": "simclr", "temperature": 0.2, "projection_width": 64}},
        "SimSiam": {"method": {"name": "simsiam", "projection_width": 256}},
    }
    variants = {
        "Sobel-ResNet, no pretraining": control,
        "ResNet, no pretraining": control | plain_control,
        "SVCMC, full length": {},
        **{name: EQUAL_BUDGET | settings for name, settings in compared.items()},
    }
    return Grid(variants=variants, seeds=(1, 2, 3), seed_keys=("seed",))

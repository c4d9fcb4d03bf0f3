"""The SVCMC paper's three ablations.

    python launch.py sweep --config svcmc_ablations --data nct_crc

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.nct_crc_svcmc import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    parts = {
        "dynamic weights": "dynamic_weights",
        "momentum encoder": "momentum_encoder",
        "Sobel": "sobel",
    }
    variants = {f"no {name}": {f"method.{key}": False} for name, key in parts.items()}
    return Grid(variants={"SVCMC": {}, **variants}, seeds=(1, 2, 3))

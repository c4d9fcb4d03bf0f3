"""The SVCMC paper's comparison on BreaKHis, by magnification.

    python launch.py sweep --config svcmc_methods --data BreaKHis_v1

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.breakhis_svcmc import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(
        axes={
            "method.name": ("moco_v3", "simclr", "simsiam", "svcmc"),
            "data.magnification": (40, 100, 200, 400),
        },
        seeds=(1, 2, 3),
    )

"""The SVCMC paper's study of classifiers: linear and not.

    python launch.py sweep --config svcmc_classifiers --data nct_crc

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.nct_crc_svcmc import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(axes={"model.head": ("linear", "mlp")}, seeds=(1, 2, 3))

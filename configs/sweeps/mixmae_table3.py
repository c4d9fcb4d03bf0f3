"""The MixMAE paper's Table 3: four self-supervised methods.

    python launch.py sweep --config mixmae_table3 --data lung_tiles

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.lung_mixmae import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(axes={"method.name": ("beit", "moco_v3", "mae", "mixmae")}, seeds=(1, 2, 3))

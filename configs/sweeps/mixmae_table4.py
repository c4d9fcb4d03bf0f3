"""The MixMAE paper's Table 4: the mask ratio.

    python launch.py sweep --config mixmae_table4 --data lung_tiles

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.lung_mixmae import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(axes={"method.mask_ratio": (0.4, 0.5, 0.6, 0.7, 0.8, 0.9)}, seeds=(1, 2, 3))

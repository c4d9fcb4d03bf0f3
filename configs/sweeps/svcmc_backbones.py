"""The SVCMC paper's study of backbones: ResNet and Sobel-ResNet.

    python launch.py sweep --config svcmc_backbones --data nct_crc

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.nct_crc_svcmc import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(variants={"ResNet": {"method.sobel": False}, "Sobel-ResNet": {}}, seeds=(1, 2, 3))

"""The CLJR paper's Table 4: backbones by noise rate.

    python launch.py sweep --config cljr_table4

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.pcam_clean import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    backbones = ("resnet18", "resnet34", "resnet50", "densenet121", "densenet161")
    return Grid(
        axes={"model.name": backbones, "data.noise.rate": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4)},
        seeds=(1, 2, 3),
    )

"""The CLJR paper's Table 6: the weight of the regularisers, by noise rate.

    python launch.py sweep --config cljr_table6

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.pcam_clean import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(
        axes={
            "method.lambda2": (0.1, 1.0, 2.0, 5.0, 10.0, 100.0),
            "data.noise.rate": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4),
        },
        seeds=(1, 2, 3),
    )

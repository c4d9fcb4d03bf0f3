"""The CLJR paper's Table 2: methods by noise rate on PatchCamelyon.

    python launch.py sweep --config cljr_table2

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.pcam_clean import get_config

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    methods = (
        "standard",
        "joint_optim",
        "coteaching",
        "dividemix",
        "cocorrecting",
        "hsa_nrl",
        "cljr",
    )
    return Grid(
        axes={"method.name": methods, "data.noise.rate": (0.0, 0.05, 0.1, 0.2, 0.3, 0.4)},
        seeds=(1, 2, 3),
    )

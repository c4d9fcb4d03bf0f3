"""The CLJR paper's Table 3: methods on Chaoyang.

    python launch.py sweep --config cljr_table3 --data chaoyang-data

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.chaoyang import get_config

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
    return Grid(axes={"method.name": methods}, seeds=(1, 2, 3))

"""The CLJR paper's Table 3: methods on Chaoyang.

    python launch.py sweep --config cljr_table3 --data chaoyang-data

Sized for a GPU, and not run here.
"""

from jaxpath.config.grid import Grid
from jaxpath.configs.chaoyang import get_config
from jaxpath.configs.sweeps.cljr_table2 import get_grid as table2

__all__ = ["get_config", "get_grid"]


def get_grid() -> Grid:
    return Grid(axes={"method.name": table2().axes["method.name"]}, seeds=(1, 2, 3))

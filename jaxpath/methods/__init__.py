"""Training methods, by the name that `method.name` takes."""

from collections.abc import Callable

from jaxpath.methods.beit import BEiT
from jaxpath.methods.cljr import CLJR
from jaxpath.methods.cocorrecting import CoCorrecting
from jaxpath.methods.coteaching import CoTeaching
from jaxpath.methods.dividemix import DivideMix
from jaxpath.methods.elr import ELR
from jaxpath.methods.hsa_nrl import HSANRL
from jaxpath.methods.joint_optim import JointOptimisation
from jaxpath.methods.mixmae import MAE, MixMAE
from jaxpath.methods.moco_v3 import MoCoV3
from jaxpath.methods.protocol import Method
from jaxpath.methods.rectify import Rectify
from jaxpath.methods.simclr import SimCLR
from jaxpath.methods.simsiam import SimSiam
from jaxpath.methods.standard import Standard
from jaxpath.methods.svcmc import SVCMC

METHODS: dict[str, Callable[..., Method]] = {
    "rectify": Rectify,
    "standard": Standard,
    "cljr": CLJR,
    "joint_optim": JointOptimisation,
    "coteaching": CoTeaching,
    "dividemix": DivideMix,
    "cocorrecting": CoCorrecting,
    "hsa_nrl": HSANRL,
    "elr": ELR,
    "mixmae": MixMAE,
    "mae": MAE,
    "beit": BEiT,
    "svcmc": SVCMC,
    "moco_v3": MoCoV3,
    "simclr": SimCLR,
    "simsiam": SimSiam,
}

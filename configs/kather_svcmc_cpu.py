"""SVCMC on small grey tiles with few labels, sized for two CPU cores.

    python launch.py --config configs/kather_svcmc_cpu.py --data kather-grey

`docs/development.md` describes the tiles, and `docs/results.md` has the result.
"""

from ml_collections import ConfigDict

from jaxpath.config.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.data.image_size = 64
    config.data.label_share = 0.1

    # A fourth stage would shrink a view to one pixel, and leave most of its kernels untrained.
    config.model.name = "resnet8_slim"
    config.model.weights = ""
    config.method.name = "svcmc"
    config.method.hidden_width = 256
    config.method.projection_width = 64

    # Quarters of a tile, at about its own scale, cost a quarter as much.
    config.pretrain.view_size = 32
    config.augment.crop_areas = (0.2, 0.3)
    config.pretrain.augment = ("crop", "jitter:0.8", "flip", "turn")
    config.augment.jitter_strength = 0.2
    config.pretrain.epochs = 200
    config.pretrain.batch_size = 64
    config.pretrain.optimizer = "adamw"
    config.pretrain.learning_rate = 3e-3
    config.pretrain.weight_decay = 0.05

    config.train.epochs = 60
    config.train.batch_size = 32
    config.train.learning_rate = 1e-3
    config.train.ramp_share = 0.1
    config.train.weight_decay = 0.05
    return config

"""MixMAE on small grey tiles with few labels, sized for two CPU cores.

    python launch.py --config configs/kather_mixmae_cpu.py --data kather-grey

`docs/development.md` describes the tiles, and `docs/results.md` has the result: pretraining gains
nothing here.
"""

from ml_collections import ConfigDict

from jaxpath.config.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.data.image_size = 64
    config.data.label_share = 0.1

    config.model.name = "vit_nano"
    config.model.weights = ""
    config.model.patch_size = 8
    config.method.name = "mixmae"
    config.method.decoder_width = 64
    config.method.decoder_depth = 1

    config.pretrain.epochs = 160
    config.pretrain.batch_size = 32
    config.pretrain.learning_rate = 1.5e-3
    config.pretrain.augment = ("crop", "flip", "turn")

    config.augment.weak = ("crop", "flip", "turn")
    config.augment.crop_areas = (0.5, 1.0)
    config.train.epochs = 200
    config.train.layer_decay = 1.0
    config.train.batch_size = 32
    config.train.learning_rate = 2e-3
    config.train.ramp_share = 0.1
    config.train.weight_decay = 0.05
    return config

"""CLJR on synthetic H&E-like tiles with 30% wrong labels. Nothing is downloaded.

    python launch.py --config configs/demo.py

It shows that the program works. Its score says nothing about real tissue.
"""

from ml_collections import ConfigDict

from jaxpath.config.defaults import base_config


def get_config() -> ConfigDict:
    config = base_config()
    config.data.path = "synthetic:demo"
    config.data.noise.rate = 0.3

    config.model.name = "tiny"
    config.model.weights = ""

    config.method.name = "cljr"
    config.method.teacher_momentum = 0.9  # The run has only a few hundred steps.
    config.method.projection_width = 64

    # For the methods that need one: without pretrained weights, the audit has little to go on.
    config.train.assumed_noise_rate = 0.3
    config.train.epochs = 9
    config.train.learning_rate = 1e-2
    return config

import subprocess
import sys

import pytest

from jaxpath import UserError, configure
from jaxpath.config.defaults import base_config
from jaxpath.config.files import bundled_configs


@pytest.mark.parametrize(
    ("key", "text", "value"),
    [
        ("train.epochs", "1e2", 100),
        ("train.learning_rate", "1", 1.0),
        ("method.history", "False", False),
        ("method.history", "0", False),
        ("model.weights", "007", "007"),
        ("model.weights", "", ""),
        ("augment.weak", "flip, stain", ("flip", "stain")),
        ("augment.weak", "flip", ("flip",)),
        ("augment.weak", "('flip','stain')", ("flip", "stain")),
        ("augment.weak", "", ()),
        ("data.noise.matrix", "[[0.9,0.1],[0,1]]", ((0.9, 0.1), (0, 1))),
        ("data.microns_per_pixel", "0.5", 0.5),
        ("data.microns_per_pixel", "None", None),
    ],
)
def test_text_becomes_the_type_of_its_key(key, text, value):
    kind = "matrix" if key == "data.noise.matrix" else "uniform"
    result = configure({"method.name": "cljr"}, {key: text, "data.noise.kind": kind})[key]
    assert result == value and type(result) is type(value)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("train.epoch", 3, "Did you mean 'train.epochs'"),
        ("train", 3, "Unknown setting"),
        ("method.name", "cljr2", "Did you mean 'cljr'"),
        ("train.epochs", "2.5", "whole number"),
        ("train.epochs", "true", "whole number"),
        ("seed", "None", "whole number"),
        ("train.epochs", 0, "at least 1"),
        ("train.learning_rate", float("inf"), "a number"),
        ("train.select", "test", "one of last, validation"),
        ("method.history", "maybe", "true or false"),
        ("method.teacher_momentum", 99, "from 0 to 1"),
    ],
)
def test_bad_settings_are_named(key, value, message):
    with pytest.raises(UserError, match=message):
        configure("demo", {key: value})


def test_switching_method_brings_its_own_defaults():
    assert configure("demo", {"method.name": "standard"}).method.to_dict() == {"name": "standard"}
    assert configure("demo", {"method.name": "cljr"}).method.teacher_momentum == 0.9
    standard = configure("demo", {"method.name": "standard"})
    switched = configure(standard, {"method.lambda2": 3, "method.name": "cljr"}).method
    assert (switched.lambda2, switched.teacher_momentum) == (3, 0.99)


def test_a_self_supervised_method_brings_its_recipe_and_leaves_what_was_set():
    config = configure(None, {"method.name": "moco_v3", "pretrain.batch_size": 512})
    assert (config.pretrain.optimizer, config.pretrain.learning_rate) == ("lars", 1.2)
    config = configure(None, {"method.name": "moco_v3", "model.name": "vit_base"})
    assert (config.pretrain.optimizer, config.model.weights) == ("adamw", "")
    config = configure("demo", {"method.name": "mixmae", "pretrain.weight_decay": 0})
    assert (config.model.name, config.pretrain.weight_decay) == ("vit_small", 0)
    assert configure("lc25000_mixmae", {"method.name": "beit"}).model.name == "vit_base"
    assert configure("lc25000_mixmae", {"method.name": "cljr"}).pretrain.epochs == 0


def test_the_control_is_not_slowed_by_layer_decay():
    assert configure("lc25000_mixmae").train.layer_decay == 0.65
    assert configure("lc25000_mixmae", {"pretrain.epochs": 0}).train.layer_decay == 1


@pytest.mark.parametrize("name", bundled_configs())
def test_every_bundled_config_is_valid_and_a_fixed_point(name):
    config = configure(name)
    assert configure(config) == config


def test_the_callers_config_is_left_alone():
    config = base_config()
    configure(config, {"train.epochs": 1})
    assert config == base_config()


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def get_config():\n    return 1 / 0\n", r"mine.py, line 2: ZeroDivisionError"),
        ("def get_config(:\n", r"SyntaxError.*line 1"),
        ("config = 1\n", "must define get_config"),
        (
            "from jaxpath.config.defaults import base_config\n"
            "def get_config():\n    c = base_config()\n    c.train.epocs = 1\n    return c\n",
            "Did you mean 'train.epochs'",
        ),
    ],
)
def test_broken_config_files_are_explained(tmp_path, body, message):
    (tmp_path / "mine.py").write_text(body)
    with pytest.raises(UserError, match=message):
        configure(tmp_path / "mine.py")


@pytest.mark.parametrize("percent", [0, 5, 10, 20, 30, 40])
def test_paper_configs_hold_the_papers_settings(percent):
    config = configure(f"pcam_noise{percent:02}" if percent else "pcam_clean")
    train, method = config.train, config.method
    assert config.data.noise.rate == percent / 100
    assert (config.data.limit, config.data.eval_limit) == (26_214, 3_276)
    assert (config.model.name, train.batch_size) == ("densenet121", 128)
    assert (train.optimizer, train.learning_rate, train.momentum) == ("sgd", 0.01, 0.9)
    assert (method.lambda1, method.lambda2, method.threshold) == (0.1, 2, 0.5)
    assert method.warmup_share * train.epochs == 50


def test_config_files_and_the_parser_do_not_import_jax():
    assert "demo" in bundled_configs()
    script = (
        "import sys, jaxpath.cli.main, jaxpath.config.files as files\n"
        "for name in files.bundled_configs(): files.load_config(name)\n"
        "sys.exit('jax' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_the_chaoyang_config_holds_the_papers_settings():
    config = configure("chaoyang")
    assert (config.model.name, config.train.batch_size) == ("densenet121", 64)
    assert config.method.warmup_share * config.train.epochs == 30
    assert (config.data.path, config.data.limit, config.data.noise.rate) == ("", 0, 0)

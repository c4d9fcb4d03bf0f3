"""The `data` section of a config, with its defaults."""

from ml_collections import ConfigDict, config_dict


def data_defaults() -> ConfigDict:
    data = ConfigDict()
    data.path = ""  # A folder, a manifest, `tfds:NAME`, `download:pcam` or `synthetic:demo`.
    data.image_size = 0  # Input side in pixels; 0 takes it from the tiles.
    data.crop_fraction = 1.0  # The central share of a tile's shorter side that the model sees.
    data.microns_per_pixel = config_dict.placeholder(float)
    data.limit = 0  # The most training tiles to use; 0 is all.
    data.eval_limit = 0  # The same for validation tiles and for test tiles.
    data.label_share = 1.0  # Of the training tiles; the others count as unlabelled.
    data.skip_unreadable = False
    data.corrections = ""  # A reviewer's corrections.csv.

    # How to read particular sources.
    data.columns = ConfigDict(
        {"path": "", "label": "", "split": "", "slide": "", "patient": "", "site": ""}
    )
    data.slide_labels = ""  # A table that labels whole slides.
    data.reader = ""  # Chaoyang: "A", "B" or "C" in place of the released labels.
    data.magnification = 0  # BreaKHis: 40, 100, 200 or 400; 0 is all.
    data.subtypes = False  # BreaKHis: 8 classes in place of 2.

    data.split = ConfigDict()
    data.split.seed = 0
    data.split.val_share = 0.1  # Of the tiles outside the test set.
    data.split.test_share = 0.2
    data.split.by = "group"  # Patient, else slide, with copies; or "tile", which leaks.
    data.split.keep_given = True  # False pools the source's own splits and splits afresh.
    data.split.folds = 0  # With 2 or more, fold number `fold` is the test set.
    data.split.fold = 0
    data.split.test_site = ""  # The site whose tiles are the test set.

    data.noise = ConfigDict()
    data.noise.rate = 0.0
    data.noise.kind = "uniform"  # "uniform", "next_class" or "matrix".
    data.noise.matrix = ()  # Rows are true classes in sorted order, columns given classes.
    data.noise.seed = 0
    return data

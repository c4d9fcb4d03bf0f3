import shutil

import pandas as pd
import pytest

from jaxpath import UserError
from jaxpath.config.overrides import configure_data
from jaxpath.data.prepare import prepare_data


@pytest.fixture(scope="module")
def tiles(toy_folder, tmp_path_factory):
    return toy_folder(tmp_path_factory.mktemp("data") / "tiles", 60)


@pytest.fixture
def prepare(tiles, tmp_path):
    def with_file(text, encoding="utf-8"):
        (tmp_path / "corrections.csv").write_text(text, encoding)
        return prepare_data(
            configure_data(tiles, {"data.corrections": tmp_path / "corrections.csv"})
        )

    return with_file


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (
            "path,given_label,decision,label\r\n{0}/red/0_0.png,red,relabel,blue\r\n"
            "{0}/red/0_3.png,red,confirm,red\r\n{0}/red/0_6.png,red,exclude,\r\n",
            "utf-8-sig",
        ),
        (
            "File;Decision;New label\nred\\0_0.png;;Blue \nred\\0_3.png;OK;\nred\\0_6.png;drop;\n"
            "red\\0_9.png;;\n",
            "utf-8",
        ),
        (
            "path,label\n/old/tiles/red/0_0.png,blue\n/old/tiles/red/0_3.png,red\n"
            "/old/tiles/red/0_6.png,exclude\n/old/tiles/red/0_6.png,exclude\n",
            "utf-8",
        ),
    ],
)
def test_a_review_changes_labels_and_moves_no_tile(tiles, prepare, text, encoding):
    data = prepare(text.format(tiles), encoding)
    before = prepare_data(configure_data(tiles)).rows.set_index("path")
    after = data.rows.set_index("path")
    relabelled, confirmed, excluded = (f"{tiles}/red/0_{n}.png" for n in (0, 3, 6))
    expected, after = before.drop(excluded), after.drop(excluded, errors="ignore")
    expected.loc[relabelled, "label"] = "blue"
    pd.testing.assert_frame_equal(after[["split", "label"]], expected[["split", "label"]])
    parts = [data.tiles(split) for split in ("train", "val", "test")]
    trusted = {p for t in parts for p, is_so in zip(t.paths, t.trusted, strict=True) if is_so}
    assert trusted == {relabelled, confirmed}
    assert {path for part in parts for path in part.paths} == set(expected.index)


def test_a_review_of_like_named_tiles_elsewhere_is_refused(tiles, prepare, tmp_path):
    (tmp_path / "red").mkdir()
    shutil.copy(tiles / "red/0_3.png", tmp_path / "red/0_0.png")
    with pytest.raises(UserError, match="no tile"):
        prepare(f"path,label\n{tmp_path}/red/0_0.png,blue")


def test_the_download_may_be_saved_among_the_tiles(tiles, tmp_path):
    copy = shutil.copytree(tiles, tmp_path / "tiles")
    text = f"path,given_label,decision,label\n{tiles}/red/0_0.png,red,exclude,"
    (copy / "corrections.csv").write_text(text)
    for settings, count in [({}, 60), ({"data.corrections": copy / "corrections.csv"}, 59)]:
        data = prepare_data(configure_data(copy, settings))
        assert sum(len(data.tiles(split)) for split in ("train", "val", "test")) == count


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\nred/0_0.png,blu", "row 2.*Did you mean 'blue'"),
        ("path,label\nred/0_0.png,blue\nred/no.png,red", "row 3.*no tile red/no.png"),
        ("path,label\nred/0_0.png,blue\nred/0_0.png,red", "rows 2, 3, disagree"),
        ("path,decision\nred/0_0.png,relabel", "new class is missing"),
        ("path,decision\nred/0_0.png,maybe", "Unknown decision"),
        ("path,label,suggested_label,p_wrong\nred/0_0.png,red,blue,1", "not corrections"),
        ("picture,notes\nred/0_0.png,fine", "needs one column `path`"),
    ],
)
def test_a_faulty_review_is_refused_with_its_row(prepare, text, message):
    with pytest.raises(UserError, match=message):
        prepare(text)

"""`sweep`: once with real training, and otherwise with a stand-in that makes up the results."""

import json
import shutil
from pathlib import Path

import pytest

import jaxpath
import jaxpath.workflows.sweep
from jaxpath.cli.arguments import parse_arguments
from jaxpath.cli.main import main
from jaxpath.config.files import bundled_sweeps
from jaxpath.training.history import HistoryWriter
from jaxpath.workflows.sweep_folder import claim

SWEEP = "sweep --data tiles --grid method.name=standard,cljr --seeds 0,1 --workdir runs".split()  # noqa: SIM905
CELLS = [f"method.name={name}+seed={seed}" for seed in (0, 1) for name in ("standard", "cljr")]


@pytest.fixture
def trained(fabricate, monkeypatch, tmp_path):
    """The names of the cells that get trained. A learning rate of 9 fails."""
    names = []

    def train(config, workdir):
        names.append(workdir.name)
        if config.train.learning_rate == 9:
            raise FloatingPointError("it diverged")
        fabricate(workdir, config)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(jaxpath.workflows.sweep, "train", train)
    monkeypatch.setattr(jaxpath.workflows.sweep, "_free_memory", lambda: None)
    return names


@pytest.fixture
def states(capsys):
    def listed(*words):
        capsys.readouterr()
        assert main(["--list", *words]) == 0
        return [line.split()[1] for line in capsys.readouterr().out.splitlines()]

    return listed


def test_a_broken_cell_resumes_to_the_result_of_train_and_is_then_skipped(
    original_run, data, flags, tmp_path, monkeypatch, states
):
    def interrupt(*_):
        raise KeyboardInterrupt

    copy = shutil.copytree(data, tmp_path / "tiles")
    words = ["sweep", *flags, "--data", str(copy), "--workdir", str(tmp_path / "runs")]
    monkeypatch.setattr(jaxpath.workflows.sweep, "_free_memory", lambda: None)
    with monkeypatch.context() as patch:
        patch.setattr(HistoryWriter, "write", interrupt)
        assert main(words) == 130
    assert states(*words) == ["broken"]
    assert main(words) == 0
    # Only a copy of the same run, with the same predictions, counts as the same seed.
    assert jaxpath.compare([tmp_path / "runs", original_run]).table["seeds"].tolist() == [1]
    shutil.rmtree(copy)
    assert main(words) == 0


def test_cells_run_by_index_and_compare_says_what_is_left(trained, states, tmp_path):
    assert states(*SWEEP) == ["waiting"] * 4
    assert not list(tmp_path.iterdir())
    assert main([*SWEEP, "--index", "0,1"]) == 0
    assert states(*SWEEP) == ["finished", "finished", "waiting", "waiting"]
    comparison = jaxpath.compare("runs")
    assert comparison.table["method.name"].tolist() == ["standard", "cljr"]
    assert comparison.notes[-1] == "Unfinished, and so left out: 2 of 4 runs."
    assert main(SWEEP) == 0
    assert trained == CELLS


def test_a_cell_in_another_jobs_hands_is_passed_over(trained, states, tmp_path):
    with claim(tmp_path / "runs" / CELLS[1]):
        assert main(SWEEP) == 0
        assert states(*SWEEP) == ["finished", "running", "finished", "finished"]
    assert main(SWEEP) == 0
    assert trained == [CELLS[n] for n in (0, 2, 3, 1)]


def test_a_failed_cell_does_not_stop_the_rest(trained, states, capsys):
    words = ["sweep", "--data", "tiles", "--grid", "train.learning_rate=9,0.1"]
    words += ["--config.method.name=standard"]
    assert main(words) == 2
    messages = capsys.readouterr().err
    assert "FloatingPointError: it diverged" in messages and "1 of 2 cells failed" in messages
    assert states(*words) == ["waiting", "finished"]


def test_records_outlive_the_runs_and_new_settings(trained, tmp_path, refused):
    words = [*SWEEP, "--results", "kept"]
    assert main(SWEEP) == main(words) == 0
    shutil.rmtree("runs")
    record = tmp_path / "kept" / f"{CELLS[0]}.json"
    older = json.loads(record.read_text())
    del older["settings"]["train.momentum"]
    record.write_text(json.dumps(older))

    assert main([*words, "--data", "/moved/tiles"]) == 0
    assert jaxpath.compare("kept").table["seeds"].tolist() == [2, 2]
    message = refused(*words, "--config.train.momentum=0.5")
    assert CELLS[0] in message and "train.momentum (0.9 there, 0.5 now)" in message
    assert "data.path" in refused(*words, "--data", "other")
    assert trained == CELLS


def test_a_definitions_variants_name_the_rows(trained, tmp_path):
    (tmp_path / "ablation.py").write_text(
        "from jaxpath.config.grid import Grid\n"
        "from jaxpath.configs.demo import get_config\n"
        "def get_grid():\n"
        "    variants = {'whole': {}, 'no CLJR': {'method.name': 'standard'}}\n"
        "    return Grid(variants, axes={'data.noise.rate': (0, 0.2)}, seeds=range(5))\n"
    )
    cells = jaxpath.sweep("ablation.py", seeds=[3], axes={"train.epochs": [2]})
    assert [cell.config.method.name for cell in cells] == ["cljr", "cljr", "standard", "standard"]
    assert {(c.config.seed, c.config.data.noise.seed, c.config.train.epochs) for c in cells} == {
        (3, 3, 2)
    }
    comparison = jaxpath.compare("runs/sweeps/ablation")
    assert comparison.keys == ["variant", "data.noise.rate"]
    assert comparison.table["variant"].tolist() == ["whole", "whole", "no CLJR", "no CLJR"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--grid model.name=resnet18,resnet81", "in the cell method.name=standard, model.name=res"),
        ("--grid train.optimizer=sgd,sdg", "sdg"),
        ("--grid augment.strong=blur,blurr", "blurr"),
        ("--grid data.noise.rate=0.4,40", "0.4 is 40%"),
        ("--grid data.noise.rate=0.4,0.40", "twice"),
        ("--grid train.epoch=1", "Did you mean 'train.epochs'"),
        ("--seeds a", "whole numbers"),
        ("--index 4", "0 to 3"),
    ],
)
def test_a_mistake_in_any_cell_stops_all_before_they_start(
    trained, refused, tmp_path, words, message
):
    assert message in refused(*SWEEP, *words.split())
    assert not trained and not list(tmp_path.iterdir())


def test_a_users_file_or_run_is_not_taken_for_a_sweep(trained, fabricate, refused, tmp_path):
    (tmp_path / "sweep.json").write_text("[1]")
    assert "not a jaxpath sweep's" in refused(*SWEEP, "--results", ".")
    assert "is a run" in refused(*SWEEP, "--workdir", fabricate(tmp_path / "run"))
    assert not trained and (tmp_path / "sweep.json").read_text() == "[1]"


def test_an_axis_may_hold_lists():
    [(_, values)] = parse_arguments(["sweep", "--grid", "a=(x,y),[[1,0],[0,1]],,z"]).grid
    assert values == ["(x,y)", "[[1,0],[0,1]]", "", "z"]


@pytest.mark.parametrize("name", bundled_sweeps())
def test_bundled_sweeps_have_the_settings_of_their_committed_records(name, tmp_path):
    records = Path(__file__).parents[2] / "results" / name
    recorded = {path.stem for path in records.glob("*seed=*.json")}
    data = {"pcam": "pcam", "kather": "kather-grey"}.get(name.partition("_")[0], "tiles")
    cells = jaxpath.sweep(name, data=data, workdir=tmp_path, results=records, list_only=True)
    assert cells and {cell.folder.name for cell in cells if cell.state == "finished"} == recorded

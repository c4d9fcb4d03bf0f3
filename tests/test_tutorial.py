import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

from jaxpath.cli.main import main


@pytest.mark.slow
def test_the_tutorials_commands_run(
    toy_folder, toy_settings, browser_page, tmp_path, monkeypatch, capsys
):
    """Training is shrunk to the toy model, and the review is one key press."""
    text = (Path(__file__).parents[1] / "docs/tutorial.md").read_text()
    monkeypatch.chdir(tmp_path)
    for seed, (name, count) in enumerate(
        {"tiles": 300, "other_hospital": 30, "new_tiles": 9}.items()
    ):
        toy_folder(tmp_path / name, count, seed)
    for language, block in re.findall(r"```(\w+)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            exec(block)
            continue
        if "corrections.csv" in block:
            browser_page.goto((tmp_path / "runs/first/review.html").as_uri())
            browser_page.keyboard.press("x")
            with browser_page.expect_download() as download:
                browser_page.keyboard.press("d")
            download.value.save_as(tmp_path / "corrections.csv")
        for line in block.splitlines():
            shrink = [f"--config.{k}={v}" for k, v in toy_settings.items() if "--workdir" in line]
            assert main([*shlex.split(line)[1:], *shrink]) == 0

    assert (pd.read_csv("runs/reviewed/splits.csv")["decision"] == "exclude").sum() == 1
    predictions = pd.read_csv("predictions.csv")
    assert len(predictions) == 9 and (predictions["prediction"] == predictions["label"]).all()
    assert re.search(r"green +3", capsys.readouterr().out)

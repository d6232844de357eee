"""The commands and the code that the manual shows."""

import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.datasets import ENVIRONMENT, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S))


def test_the_tutorial_runs(tmp_path):
    subprocess.run(["bash", "-ec", blocks("docs/tutorial.md", "sh")], cwd=tmp_path, env=ENVIRONMENT, check=True)
    assert "ghosting" in (tmp_path / "results/group.html").read_text()
    assert "centile" in (tmp_path / "scored/sub-001.html").read_text()
    assert pd.read_table(tmp_path / "scored/sub-001/anat/sub-001_predictions.tsv").probability.between(0, 1).any()


def test_the_api_page_runs(processed_study, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study").symlink_to(processed_study / "bids")
    random = np.random.default_rng(0)
    table = pd.DataFrame({"participant_id": range(30), "group": ["CN", "CN", "AD"] * 10})
    table = table.assign(
        age=random.uniform(60, 80, 30), icv=random.normal(1500, 90, 30), volume=random.normal(7, 1, 30)
    )
    for name in ("volumes.tsv", "new.tsv"):
        table.to_csv(name, sep="\t", index=False)
    exec(blocks("docs/api.md", "python"), {})
    assert {"labels.nii.gz", "grey_matter_flow.nii.gz", "model"} <= {path.name for path in tmp_path.iterdir()}


def test_the_readmes_commands_are_make_targets():
    targets = re.findall(r"^make (\w+)", blocks("README.md", "sh"), re.M)
    assert targets == ["demo", "test"]
    subprocess.run(["make", "--dry-run", *targets], cwd=REPOSITORY, check=True, capture_output=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []

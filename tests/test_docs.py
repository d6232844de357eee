"""The commands and the code that the manual shows."""

import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest

from tests.datasets import ENVIRONMENT, REPOSITORY

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def blocks(page, language):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", (REPOSITORY / page).read_text(), re.M | re.S))


@pytest.fixture(scope="module")
def cooked(tmp_path_factory):
    """The folder in which the recipes' commands have been run."""
    folder = tmp_path_factory.mktemp("recipes")
    subprocess.run(["bash", "-ec", blocks("docs/recipes.md", "sh")], cwd=folder, env=ENVIRONMENT, check=True)
    return folder


def test_the_recipes_write_what_they_promise(cooked):
    promised = re.findall(r"`((?:patient|visits|results)/[^`]+)`", (REPOSITORY / "docs/recipes.md").read_text())
    assert promised and [name for name in promised if not (cooked / name).exists()] == []
    assert "centile" in (cooked / "patient/sub-patient.html").read_text()
    assert "ghosting" in (cooked / "results/group.html").read_text()
    scored = cooked / "visits/sub-patient"
    assert pd.read_table(next(scored.glob("*/anat/*_predictions.tsv"))).probability.between(0, 1).any()
    change = pd.read_table(scored / "anat/sub-patient_change.tsv", index_col="name")
    assert change.years["hippocampus"] == pytest.approx(1.5, abs=0.01)


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_the_recipe_for_r_finds_our_estimate(cooked):
    check = """
    ours <- subset(statistics, measure == "hippocampus")$estimate
    theirs <- coef(lm(hippocampus ~ group + age + sex + icv, data = measures))[["groupAD"]]
    stopifnot(length(ours) == 1, abs(ours / theirs - 1) < 1e-3)
    """
    (cooked / "recipe.R").write_text(blocks("docs/recipes.md", "r") + check)
    subprocess.run(["Rscript", "recipe.R"], cwd=cooked, check=True)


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


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_find_their_heading(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#([^)]+)\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.M)
        assert anchor in {re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings}, target

import json
import random
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bids_app import group
from bids_app.cohort.sources.freesurfer import read_freesurfer
from bids_app.dataset.discovery import Selection
from bids_app.dataset.scan import Scan
from bids_app.derivatives.model import write_model_json
from bids_app.errors import DataError, MorphoflowError, UsageError
from bids_app.group import load_cohort, run_group
from bids_app.modalities import find_scans
from bids_app.norms.run.step import score_cohort
from bids_app.participant.people import score_and_report
from bids_app.participant.scoring import check_reference, score_participant
from bids_app.running.failures import Failures
from bids_app.running.tasks import Workers
from tests.cohorts import PCASL, aseg, group_results, healthy, process, processed_cohort, read, settings_for
from tests.datasets import make_dataset, morphoflow, t1w_name

A_T1W_SCAN = Scan(Path("bids"), Path("bids", t1w_name("1")), {"subject": "1"})


def run_table(folder, table, **options):
    root = make_dataset(folder / "bids", {"table.tsv": table.to_csv(sep="\t", index=False)})
    run_group(settings_for(folder, measures=root / "table.tsv", **options))
    return folder / "out" / "group" / "model"


@pytest.fixture(scope="module")
def own_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reference")
    processed_cohort(folder, healthy(12), asl=True)
    run_group(settings_for(folder))
    return folder / "out" / "group" / "model"


def test_the_command_on_a_table_alone(tmp_path):
    table = healthy(30).rename(columns={"ventricles": "=ventricles"})
    table.loc[0, "age"] = np.nan
    root = make_dataset(tmp_path / "bids", {"t.csv": table.to_csv(sep=";", decimal=",", index=False)})
    result = morphoflow(root, tmp_path / "out", "group", "--measures", root / "t.csv", "--no-report")
    assert result.returncode == 0, result.stderr
    names = ["icv", "hippocampus", "'=ventricles"]
    assert list(read(tmp_path, "measures")) == ["participant_id", "session_id", "group", "age", "sex", *names]
    assert list(read(tmp_path, "zscores"))[:5] == ["participant_id", "session_id", *names]
    assert len(read(tmp_path, "centiles")) == 29
    assert read(tmp_path, "excluded")[["participant_id", "reason"]].to_numpy().tolist() == [["sub-0x00000", "no age"]]


@pytest.mark.parametrize(
    ("change", "error"),
    [({"age": np.nan}, DataError), ({"group": ["CN"] + ["AD"] * 19}, DataError), ({"group": 1}, UsageError)],
)
def test_a_run_without_norms_writes_measures_but_replaces_no_whole_result(tmp_path, change, error):
    for _ in range(2):
        with pytest.raises(error):
            run_table(tmp_path, healthy(20).assign(**change))
    assert len(read(tmp_path, "measures")) == 20
    assert (tmp_path / "out/group/unfinished.txt").exists()
    run_table(tmp_path, healthy(30))
    whole = group_results(tmp_path / "out")
    assert not [name for name in whole if "unfinished" in name]
    with pytest.raises(error):
        run_table(tmp_path, healthy(20).assign(**change))
    assert group_results(tmp_path / "out") == whole
    assert len(pd.read_table(tmp_path / "out/logs/unfinished_group/measures.tsv")) == 20


@pytest.mark.parametrize(
    "typo",
    [
        {"contrast": ("AD:NC",)},
        {"conversion": ("CN:AD",)},
        {"features": ("voxel",)},
        {"cv": ("site",)},
        {"covariates": ("educaton",)},
        {"control": "NC"},
        {"adapt_site": True},
    ],
)
def test_a_refused_run_changes_nothing(tmp_path, typo):
    table = healthy(16).assign(group=["CN", "AD"] * 8)
    run_table(tmp_path, table, permutations=0, cv=("holdout",))
    (tmp_path / "out/group.html").write_text("the last report")
    before = group_results(tmp_path / "out")
    with pytest.raises(UsageError):
        run_table(tmp_path, table[2:], **typo)
    assert group_results(tmp_path / "out") == before
    assert not (tmp_path / "out/logs/unfinished_group").exists()


def test_a_new_run_removes_stale_results_and_keeps_the_users_files(tmp_path):
    model = run_table(tmp_path, healthy(16).assign(group=["CN", "AD"] * 8), permutations=0, cv=("holdout",))
    (model.parent / "mine.tsv").write_text("mine")
    (model.parent / "figures").mkdir()
    (model.parent / "figures/of-an-earlier-run.svg").touch()
    run_table(tmp_path, healthy(10))
    run_table(tmp_path / "fresh", healthy(10))
    assert group_results(tmp_path / "out") == group_results(tmp_path / "fresh/out") | {"group/mine.tsv": b"mine"}
    run_table(tmp_path, healthy(3, seed=1), reference=model)
    assert (model / "norms.json").read_bytes() == (tmp_path / "fresh/out/group/model/norms.json").read_bytes()


def test_norms_survive_a_fault_of_the_classifiers(tmp_path, monkeypatch):
    monkeypatch.setattr(group, "classify", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        run_table(tmp_path, healthy(20))
    assert len(read(tmp_path, "zscores")) == 20
    monkeypatch.undo()
    with pytest.raises(DataError, match="incomplete"):
        run_table(tmp_path / "new", healthy(1, seed=1), reference=tmp_path / "out")
    (tmp_path / "out/group/model/unfinished.txt").unlink()
    run_table(tmp_path / "new", healthy(1, seed=1), reference=tmp_path / "out")
    assert len(read(tmp_path / "new", "zscores")) == 1


def test_an_adapted_model_has_the_references_classifiers_and_no_others(tmp_path):
    quick = {"permutations": 0, "cv": ("loo",)}
    cohort, other = (healthy(24, seed).assign(group=["CN", name] * 12) for seed, name in enumerate(("AD", "FTD")))
    model = run_table(tmp_path / "first", cohort, **quick)
    run_table(tmp_path, other, **quick)
    adapted = run_table(tmp_path, other, reference=model, adapt_site=True, control="CN")
    run_table(tmp_path / "patient", other[:1], reference=adapted)
    assert set(read(tmp_path / "patient", "predictions").contrast) == {"AD:CN"}


def test_a_covariate_that_only_the_volumes_have_no_room_for_is_named(tmp_path):
    processed_cohort(tmp_path, healthy(31), asl=True)  # 8 for each of a constant, age, sex and head size would be 32
    run_group(settings_for(tmp_path))
    assert [note for note in read(tmp_path, "notes").note if "allow for" in note] == [
        "The controls are too few or too alike for the norms to allow for: sex."
    ]


def test_two_sources_keep_their_columns_apart(tmp_path):
    people = healthy(8)
    processed_cohort(tmp_path, people)
    run_table(tmp_path, people[["participant_id", "icv", "hippocampus"]][::-1])
    z = read(tmp_path, "zscores")
    np.testing.assert_allclose(z.measures_hippocampus, z.hippocampus, atol=1e-4)


def test_a_new_cohort_is_scored_and_nobody_is_assumed_healthy(tmp_path):
    model = run_table(tmp_path / "a", healthy(200, sites=4, site_sd=0.03))
    new = healthy(30, 1).assign(site="new", hippocampus=lambda d: d.hippocampus * 0.8)
    run_table(tmp_path, new.drop(columns="group"), reference=model)
    assert read(tmp_path, "measures").group.isna().all()
    assert read(tmp_path, "zscores").hippocampus.mean() < -2
    assert read(tmp_path, "zscores").unseen_site.all()
    assert read(tmp_path, "flags").flagged.str.contains("hippocampus").mean() > 0.8
    adapted = run_table(tmp_path, new, reference=model, adapt_site=True, control="CN")
    assert abs(read(tmp_path, "zscores").hippocampus.mean()) < 0.2
    run_table(tmp_path / "b", new[:1], reference=adapted)
    assert not read(tmp_path / "b", "zscores").unseen_site.any()
    with pytest.raises(UsageError, match="would overwrite"):
        run_table(tmp_path, new, reference=adapted, adapt_site=True, control="CN")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.assign(icv=d.icv * 1000), "in 'mL', and here it is in 'mm"),
        (lambda d: d.drop(columns="icv"), "needs a head size"),
        (lambda d: d.rename(columns={"hippocampus": "a", "ventricles": "b"}), "none of these measures"),
        (lambda d: d.assign(sex=1), "Sex is coded as 1"),
    ],
)
def test_measures_that_mean_something_else_are_refused(tmp_path, change, message):
    model = run_table(tmp_path / "a", healthy(60))
    with pytest.raises(DataError, match=message):
        run_table(tmp_path, change(healthy(3, 1)), reference=model)


def test_another_tools_model_or_other_settings_are_refused(tmp_path, own_model):
    with pytest.raises(DataError, match="another tool"):
        run_table(tmp_path, healthy(3), reference=own_model)
    with pytest.raises(DataError, match="bias is polynomial in the model, and n4 here"):
        check_reference(settings_for(tmp_path, "participant", reference=own_model, bias="n4"), [A_T1W_SCAN])
    process(tmp_path, "sub-1", {"icv": 1500, "hippocampus": 8}, SkullStripped=True)
    with pytest.raises(DataError, match="whole-head scans in the model, and skull-stripped"):
        run_group(settings_for(tmp_path, reference=own_model))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:500], "corrupt"),
        (lambda text: text.replace('"controls": 12', '"controls": 13'), "corrupt"),
        (lambda text: json.dumps(json.loads(text) | {"FormatVersion": 99}), "newer format 99"),
        (None, "parts of it are missing"),
    ],
)
def test_a_damaged_or_newer_model_is_refused_by_name(tmp_path, own_model, damage, message):
    if damage:
        (tmp_path / "norms.json").write_text(damage((own_model / "norms.json").read_text()))
    else:
        write_model_json(tmp_path / "norms.json", {"morphoflow": {}})
    with pytest.raises(DataError, match=rf"norms\.json.*{message}"):
        check_reference(settings_for(tmp_path, "participant", reference=tmp_path), [A_T1W_SCAN])


@pytest.mark.parametrize("delay", [1.8, 2.5])
def test_one_patient_is_scored_and_flow_only_within_a_protocol(tmp_path, own_model, delay):
    process(tmp_path, "sub-1", {"icv": 1500, "hippocampus": 4})
    process(tmp_path, "sub-1", {"total_gm": 70}, asl=True, Acquisition=PCASL | {"PostLabelingDelay": [delay]})
    settings = settings_for(tmp_path, "participant", reference=own_model)
    with pytest.raises(DataError, match="age"):
        score_participant(settings, "1")
    make_dataset(tmp_path / "bids", {"participants.tsv": "participant_id\tage\tsite\nsub-1\t60\ts0\n"})
    score_participant(settings, "1")
    volumes, flows = (
        pd.read_csv(tmp_path / f"out/sub-1/{kind}/sub-1_zscores.tsv", sep="\t", index_col="name")
        for kind in ("anat", "perf")
    )
    assert volumes.flag.tolist() == ["normal", "low"]
    assert volumes.expected.hippocampus == pytest.approx(8 * (1 - 0.2 * (40 / 70) ** 2), rel=0.1)
    assert set(volumes.caution) == {"few controls: 12"}
    assert flows.z.isna().all() == (delay != 1.8) == ("protocol" in str(flows.caution.iloc[0]))

    plain = settings_for(tmp_path, "participant", built_in_norms=False)
    score_and_report(find_scans(Selection(plain.bids_dir)), plain, Workers(plain.limits), Failures())
    assert not list(tmp_path.glob("out/sub-1/*/*_zscores.*"))


def mutate(text, rng):
    pieces = [
        "\t",
        "\n",
        '"',
        ",",
        ";",
        "\0",
        "-",
        "n/a",
        "1e999",
        "é",
        "#",
        "sub-",
        "9" * 400,
        "²",
        " ",
        "",
        "{",
        "[]",
    ]
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(text))
        text = text[:at] + rng.choice(pieces) + text[at + rng.choice([0, 1, 1, 6]) :]
    return text


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "name", ["participants.tsv", "sub-0x00001/sub-0x00001_sessions.tsv", "m.tsv", "x.tsv", "m.json"]
)
def test_fuzzed_tables_give_scores_or_a_message(tmp_path, name):
    table, rng = healthy(7).round(2), random.Random(0)
    files = {
        "participants.tsv": table.iloc[:, :5].to_csv(sep="\t", index=False),
        "sub-0x00001/sub-0x00001_sessions.tsv": "session_id\tage\tgroup\tacq_time\n"
        "ses-1\t60\tCN\t2020-01-01\nses-2\t61\tAD\t2021-01-01\n",
        "m.tsv": table.drop(columns=table.columns[1:5]).to_csv(sep="\t", index=False),
        "m.json": '{"icv": {"Units": "mL"}, "ventricles": {"Abnormal": "high", "Levels": {"1": "a"}}}',
        "x.tsv": "participant_id\tmodality\treason\nsub-0x00002\tT1w\tmotion\n",
    }
    root, outcomes = make_dataset(tmp_path / "bids", files), set()
    for _ in range(100):
        (root / name).write_text(mutate(files[name], rng))
        with suppress(MorphoflowError):
            cohort = load_cohort(settings_for(tmp_path, measures=root / "m.tsv", exclude=root / "x.tsv"))
            outcomes.add(np.isinf(score_cohort(cohort, None)["measures"].scores.z).any())
    assert outcomes == {False}


def test_fuzzed_freesurfer_statistics_give_volumes_or_a_message(tmp_path):
    rng, read_some = random.Random(0), False
    for _ in range(200):
        make_dataset(tmp_path, {"1/stats/aseg.stats": mutate(aseg([17, 53, 4]), rng)})
        with suppress(MorphoflowError):
            assert not np.isinf(read_freesurfer(tmp_path).table.values).any()
            read_some = True
    assert read_some

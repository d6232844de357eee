"""The step from a cohort to its files, and from a saved model to new people."""

import json
import shutil
from dataclasses import replace

import nibabel as nib
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, logit

from bids_app.classification.options import ClassifierOptions
from bids_app.classification.run.step import check_classification, predict_scans, run_classification
from bids_app.cohort.cautions import Caution, Concern
from bids_app.cohort.cohort import Visit
from bids_app.cohort.store import VoxelStore
from bids_app.dataset.scan import derivative
from bids_app.errors import DataError, UsageError
from bids_app.group import classify
from bids_app.io.files import write_json
from bids_app.io.tables import write_table
from bids_app.quantities import Measure
from bids_app.settings import Settings
from tests.classification.cohorts import make_cohort, write_images

KEY = ["source", "contrast", "features", "modality", "cv"]
MODALITIES = {"gm", "cbf", "concatenation", "multiplication", "product_rule", "mean_rule"}
SIZES = {"CN": 20, "AD": 14, "FTD": 12}


def settings(folder, **options):
    defaults = {"features": ("hippocampus", "lobe"), "cv": ("loo",), "permutations": 99, "nprocs": 1}
    return Settings(folder, folder, "group", **defaults | options)


def read(folder, name):
    return pd.read_csv(folder / "group" / f"{name}.tsv", sep="\t")


def with_table(cohort, source="morphoflow", **changes):
    return replace(cohort, sources={**cohort.sources, source: replace(cohort.sources["morphoflow"], **changes)})


def without(cohort, rows, kind, source="morphoflow"):
    table = cohort.sources["morphoflow"]
    values = table.values.copy()
    values[np.ix_(rows, [measure.kind == kind for measure in table.measures])] = np.nan
    return with_table(cohort, source, values=values)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitted")
    cohort = make_cohort(SIZES, seed=2, effect=3, sites=3, scans=2)
    classify(cohort, settings(folder, features=("hippocampus", "selection"), cv=("repeated", "site")))
    return folder


def test_performance_follows_from_the_scores_that_are_written(fitted):
    performance, predictions = read(fitted, "performance").set_index(KEY), read(fitted, "predictions")
    scores = read(fitted, "scores").groupby(KEY)
    assert performance.index.is_unique
    assert set(predictions.modality[predictions.features == "selection"]) == MODALITIES
    assert set(predictions.session_id) == {"ses-0"}
    for key, own in predictions.groupby(KEY):
        positive, row, written = key[1].split(":")[0], performance.loc[key], scores.get_group(key)
        assert own.participant_id.is_unique
        assert row.n == len(own) == sum(SIZES[group] for group in key[1].split(":"))
        pairs = written[written.truth == positive].merge(written[written.truth != positive], on="fold")
        assert row.auc == pytest.approx(np.sign(pairs.score_x - pairs.score_y).mean() / 2 + 0.5)
        assert (row.sensitivity, row.specificity) == pytest.approx(
            [(pairs.score_x > 0).mean(), (pairs.score_y <= 0).mean()]
        )
        assert own.probability.values == pytest.approx(
            expit(written.score).groupby(written.participant_id).mean().values
        )
        assert np.isfinite(row.auc_repeat_sd) == (key[4] == "repeated")
    found = performance.loc["morphoflow", "AD:CN", "hippocampus", "gm", "repeated"]
    assert found.auc > 0.9
    assert found.p_chance == 0.01


def test_three_groups_get_a_confusion_matrix(fitted):
    confusion = read(fitted, "confusion").query("features == 'selection' and modality == 'gm' and cv == 'repeated'")
    assert confusion.groupby("truth")["count"].sum().to_dict() == pytest.approx(SIZES)
    assert confusion.query("truth == predicted")["count"].sum() > 0.8 * sum(SIZES.values())


def test_region_weights_point_to_the_changed_regions(fitted):
    weights = read(fitted, "maps/region_weights").query("contrast == 'AD:CN' and features == 'selection'")
    changed = weights.name.str.contains("hippocampus|entorhinal")
    assert (weights.weight[changed] < 0).all()
    assert (weights.p[changed] < 0.05).all()
    assert (weights.p_fwe[~changed] < 0.05).sum() <= 1


def test_the_model_names_nobody_and_holds_no_array_of_people(fitted):
    assert "sub-" not in (fitted / "group/model/classifiers.json").read_text()
    shapes = {array.shape for path in fitted.glob("group/model/classifiers/*") for array in np.load(path).values()}
    assert shapes == {(1,), (34,), (6,)}


def test_a_labelled_cohort_is_an_external_validation(fitted, tmp_path):
    cohort = make_cohort({"CN": 15, "AD": 15}, seed=1, effect=3, scans=2)
    classify(cohort, settings(tmp_path, reference=fitted, features=()))
    performance, predictions = read(tmp_path, "performance"), read(tmp_path, "predictions")
    assert set(zip(performance.contrast, performance.cv, performance.n, strict=True)) == {("AD:CN", "external", 30)}
    assert (performance.auc[performance.features != "covariates"] > 0.85).all()
    assert set(predictions.groupby(KEY).size()) == {60}
    assert not (tmp_path / "group/model").exists()


def test_one_person_scores_as_in_a_cohort_and_prevalence_shifts_the_odds(fitted, tmp_path):
    cohort = make_cohort({"CN": 3, "AD": 3}, seed=1, effect=1)
    classify(cohort, settings(tmp_path, reference=fitted, features=()))
    alone = replace(
        cohort,
        scans=cohort.scans[:1],
        groups=np.array([""]),
        covariates={name: values[:1] for name, values in cohort.covariates.items()},
        sources={"morphoflow": cohort.sources["morphoflow"].take(np.array([0]))},
    )
    predict_scans(alone, settings(tmp_path, features=(), prevalence=0.2).subset(ClassifierOptions), tmp_path, fitted)
    own = pd.read_csv(derivative(tmp_path / cohort.scans[0].t1w, "predictions.tsv"), sep="\t")
    among = read(tmp_path, "predictions").query("participant_id == 'sub-0000'")
    assert logit(own.probability.values) == pytest.approx(logit(among.probability.values) + logit(0.2), abs=0.02)
    assert own.auc.between(0, 1).all()


def test_another_protocol_gets_no_flow_prediction_and_a_new_site_a_caution(fitted, tmp_path):
    cohort = with_table(make_cohort({"CN": 2, "AD": 2}), protocols={"flow": np.full(4, "PASL")})
    cohort = replace(cohort, covariates={**cohort.covariates, "site": np.full(4, "elsewhere")})
    classify(cohort, settings(tmp_path, reference=fitted, features=()))
    predictions = read(tmp_path, "predictions")
    assert set(predictions.modality) == {"gm", "table"}
    assert predictions.caution.str.contains("site not seen").all()


def test_no_saved_number_is_one_persons_own(tmp_path):
    cohort = make_cohort({"CN": 10, "AD": 10}, flow=False)
    ages, table = cohort.covariates["age"].round(), cohort.sources["morphoflow"]
    values = table.values.copy()
    values[1:, table.names.index("left_insula")] = np.nan
    cohort = replace(with_table(cohort, values=values), covariates={**cohort.covariates, "age": ages})
    classify(cohort, settings(tmp_path, features=("selection",)))
    low, high = json.loads((tmp_path / "group/model/classifiers.json").read_text())["Model"]["classifiers"][0]["ages"]
    assert ages.min() - 3 < low < ages.min() and ages.max() < high < ages.max() + 3
    saved = np.concatenate(list(np.load(tmp_path / "group/model/classifiers/0.npz").values()))
    assert not np.isclose(saved, values[0, table.names.index("left_insula")] / table.icv[0], rtol=1e-9, atol=0).any()


def scanned_with(cohort, millimetres):
    return replace(cohort, scans=tuple(replace(scan, acquisition={"VoxelSize": millimetres}) for scan in cohort.scans))


def test_predictions_carry_the_cautions_of_the_model_and_of_the_scan(tmp_path):
    old, new = make_cohort({"CN": 8, "AD": 9}), scanned_with(make_cohort({"CN": 3}), 1.0)
    classify(replace(scanned_with(old, 2.0), simulated=True), settings(tmp_path / "old", features=("lobe",)))
    new = replace(new, cautioned={Caution(Concern.QUALITY, "ASL", "flow"): np.arange(3) == 0})
    values = new.sources["morphoflow"].values.copy()
    values[1, new.sources["morphoflow"].names.index("left_insula")] = np.nan
    classify(with_table(new, values=values), settings(tmp_path, reference=tmp_path / "old"))
    cautions = (
        read(tmp_path, "predictions").query("features == 'lobe'").set_index(["participant_id", "modality"]).caution
    )
    for words in ("simulated", "protocol unlike the model's (VoxelSize)", "8 in the smaller group"):
        assert cautions.str.contains(words, regex=False).all()
    assert set(cautions.index[cautions.str.contains("QC warning")]) == {
        ("sub-0000", one) for one in MODALITIES - {"gm"}
    }
    assert cautions.xs("gm", level=1).str.contains("missing features").tolist() == [False, True, False]


def test_measures_in_other_units_get_no_probability_and_severe_atrophy_does(fitted, tmp_path):
    cohort = make_cohort({"AD": 3})
    table = cohort.sources["morphoflow"]
    values = table.values * np.where(np.array(table.names) == "icv", 1, np.array([[1000], [0.001], [0.25]]))
    found = classify(with_table(cohort, values=values), settings(tmp_path, reference=fitted, features=()))
    assert set(read(tmp_path, "predictions").query("features != 'covariates'").participant_id) == {"sub-0002"}
    assert any("not applied to 2 scans" in note for note in found.notes)


def test_a_site_with_one_group_is_named(tmp_path):
    cohort = make_cohort({"CN": 10, "AD": 14})
    clinic = (cohort.groups == "AD") & (np.cumsum(cohort.groups == "AD") <= 5)
    for sites, words in ((clinic, "site clinic has one group only"), (cohort.groups == "AD", "No site is corrected")):
        own = replace(cohort, covariates={**cohort.covariates, "site": np.where(sites, "clinic", "town")})
        (alert,) = classify(own, settings(tmp_path, features=("hippocampus",))).alerts
        assert words in alert


@pytest.mark.parametrize("name", ["classifiers/0.npz", "classifiers.json"])
def test_a_damaged_model_is_refused_by_name(fitted, tmp_path, name):
    shutil.copytree(fitted / "group/model", tmp_path / "model")
    (tmp_path / "model" / name).write_bytes((tmp_path / "model" / name).read_bytes()[:-20])
    with pytest.raises(DataError, match=f"{name} is .*corrupt"):
        classify(make_cohort({"CN": 2}), settings(tmp_path / "out", reference=tmp_path / "model"))


def test_a_small_group_is_skipped(tmp_path):
    found = classify(make_cohort({"CN": 8, "AD": 8, "FTD": 3}), settings(tmp_path))
    assert {result.key.contrast for result in found.results} == {"AD:CN"}
    assert any("Skipped FTD:CN: FTD has 3 people" in note for note in found.notes)
    assert not classify(make_cohort({"CN": 8, "AD": 2}), settings(tmp_path / "few")).results
    assert not (tmp_path / "few").exists()


def test_a_contrast_too_large_for_the_memory_is_skipped_with_what_it_needs(tmp_path):
    found = classify(make_cohort({"CN": 2000, "AD": 2000}, flow=False), settings(tmp_path, mem_mb=800))
    assert not found.results
    assert any("4000 people need --mem-mb" in note for note in found.notes)


def test_modalities_and_sources_share_their_people(tmp_path):
    cohort = make_cohort({"CN": 12, "AD": 12})
    cohort = without(without(cohort, [0], "volume", "freesurfer"), [1, 2], "flow")
    table = cohort.sources["freesurfer"]
    volumes = [measure.kind == "volume" for measure in table.measures]
    kept = tuple(measure for measure in table.measures if measure.kind == "volume")
    classify(with_table(cohort, "freesurfer", measures=kept, values=table.values[:, volumes]), settings(tmp_path))
    sizes = read(tmp_path, "performance").groupby("features").n.agg(set).to_dict()
    assert sizes == {"hippocampus": {23}, "covariates": {23}, "lobe": {21}}
    assert list(read(tmp_path, "unclassified").participant_id) == ["sub-0000", "sub-0001", "sub-0002"]
    tools = read(tmp_path, "comparisons").query("features == other_features and source != other_source")
    assert len(tools) == 2
    assert (
        tools.only_first + tools.only_second == 0
    ).all()  # the same numbers, so the same folds give the same answers


def test_whoever_lacks_most_of_a_set_is_left_out_of_it_alone(tmp_path):
    cohort = make_cohort({"CN": 8, "AD": 8}, flow=False)
    table = cohort.sources["morphoflow"]
    values = table.values.copy()
    values[0, table.names.index("left_hippocampus")] = np.nan
    classify(with_table(cohort, values=values), settings(tmp_path))
    assert read(tmp_path, "performance").set_index("features").n.to_dict() == {
        "hippocampus": 15,
        "lobe": 16,
        "covariates": 16,
    }
    assert read(tmp_path, "unclassified")[["participant_id", "features"]].values.tolist() == [
        ["sub-0000", "hippocampus"]
    ]
    assert read(tmp_path, "comparisons").query("other_features == 'covariates'").n.tolist() == [15, 16]


def test_grey_matter_is_also_classified_on_everyone_when_many_lack_flow(tmp_path):
    classify(without(make_cohort({"CN": 15, "AD": 15}), np.arange(10), "flow"), settings(tmp_path))
    sizes = read(tmp_path, "performance").groupby("features").n.agg(set)
    assert (sizes["lobe"], sizes["lobe_all"]) == ({20}, {30})


def test_conversion_lists_those_who_were_not_followed(tmp_path):
    cohort = make_cohort({"CN": 3, "MCI": 15})
    courses = [(24, "AD"), (48, "MCI"), (12, "MCI")] * 5
    patients = cohort.people[cohort.groups == "MCI"]
    visits = {person: (Visit("", *course),) for person, course in zip(patients, courses, strict=True)}
    cohort = replace(cohort, visits=visits, scans=tuple(replace(scan, months=0.0) for scan in cohort.scans))
    classify(cohort, settings(tmp_path, conversion=("MCI:AD:36",)))
    truth = read(tmp_path, "predictions").groupby("participant_id").truth.first()
    assert set(truth.index[truth == "converter"]) == set(patients[::3])
    assert set(truth.index[truth == "non_converter"]) == set(patients[1::3])
    assert list(read(tmp_path, "unclassified").participant_id) == list(patients[2::3])


def test_an_atlas_brings_its_own_regions(tmp_path):
    cohort = make_cohort({"CN": 6, "AD": 6}, flow=False)
    table, regions = cohort.sources["morphoflow"], {"left_gyrus": [1], "left_cerebellum": [2], "left_lobe": [1, 3]}
    for row, scan in enumerate(cohort.scans):
        prefix, grey = tmp_path / scan.t1w, table.icv[row] / (200 + row + 50 * (cohort.groups[row] == "AD"))
        write_json(derivative(prefix, "qc.json"), {"Segmentations": ["structures", "multiatlas"]})
        write_json(derivative(prefix, "seg-multiatlas_volumes.json"), {"Regions": regions})
        write_table(
            derivative(prefix, "seg-multiatlas_volumes.tsv"), {"name": list(regions), "gm_ml": np.full(3, grey)}
        )
    measures = (*table.measures, Measure("multiatlas_left_gyrus", "volume", "mL", "low"))
    cohort = with_table(cohort, measures=measures, values=np.column_stack([table.values, np.ones(12)]))
    classify(cohort, settings(tmp_path, features=("region",)))
    assert read(tmp_path, "performance").query("features == 'region_multiatlas'").auc.item() == 1
    assert list(read(tmp_path, "maps/region_weights").query("features == 'region_multiatlas'").name) == ["left_gyrus"]


@pytest.mark.parametrize(
    ("options", "message"), [({"cv": ("site",)}, "two or more sites"), ({"features": ("measures",)}, "do not allow")]
)
def test_what_the_data_do_not_allow_is_explained(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        classify(make_cohort({"CN": 5, "AD": 5}), settings(tmp_path, **options))


@pytest.mark.parametrize(
    ("options", "saved", "message"),
    [
        ({"contrast": ("AD:NCC",)}, False, "not a group"),
        ({"conversion": ("CN:AD",)}, False, "FROM:TO:MONTHS"),
        ({"cv": ("site",)}, False, "two or more sites"),
        ({"features": ("measures",)}, False, "do not allow"),
        ({"contrast": ("MCI:CN",)}, True, "has no mci:cn"),
        ({"features": ("lobe",)}, True, "has no --features lobe"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(fitted, tmp_path, options, saved, message):
    cohort, reference = make_cohort({"CN": 5, "AD": 5}), fitted if saved else None
    check_classification(cohort, settings(tmp_path).subset(ClassifierOptions), tmp_path, reference)
    with pytest.raises(UsageError, match=message):
        check_classification(cohort, settings(tmp_path, **options).subset(ClassifierOptions), tmp_path, reference)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("saved", [False, True])
def test_results_go_to_the_folder_that_is_given(fitted, tmp_path, saved):
    options, folder = settings(tmp_path).subset(ClassifierOptions), tmp_path / "new"
    run_classification(make_cohort({"CN": 5, "AD": 5}), options, tmp_path, fitted if saved else None, True, folder)
    assert list(tmp_path.iterdir()) == [folder]
    assert (folder / "performance.tsv").exists() and (folder / "model/classifiers.json").exists()


def test_workers_give_the_same_numbers(tmp_path):
    for nprocs in (1, 2):
        classify(make_cohort({"CN": 8, "AD": 8}), settings(tmp_path / str(nprocs), nprocs=nprocs))
    pd.testing.assert_frame_equal(read(tmp_path / "1", "predictions"), read(tmp_path / "2", "predictions"))


def test_voxels_go_from_images_to_maps_and_back_through_the_model(tmp_path):
    cohort = make_cohort({"CN": 7, "AD": 7})
    cohort = replace(cohort, groups=np.where(cohort.groups == "AD", "../AD", "CN"))
    write_images(tmp_path, replace(cohort, groups=np.char.lstrip(cohort.groups, "./")), effect=3)
    found = classify(cohort, settings(tmp_path, features=("voxel", "vbm"), cv=("holdout",)))
    assert {result.performance["auc"] for result in found.results if result.key.features != "covariates"} == {1}
    for _, own in read(tmp_path, "maps/significant_voxels").query("features == 'voxel'").groupby("modality"):
        assert set(own.nlargest(2, "percent_significant").name) == {"left_hippocampus", "right_hippocampus"}
    images = [path for one in found.maps for path in one.images.values()]
    assert {path.parent for path in images} == {tmp_path / "group/maps"}
    assert np.nanmean(nib.load(images[0]).get_fdata()) < 0
    assert json.loads(images[0].with_name(images[0].name.replace(".nii.gz", ".json")).read_text())["Permutations"] == 99
    assert not list(tmp_path.glob(".cache/voxels-*"))

    again = classify(cohort, settings(tmp_path, features=(), reference=tmp_path))
    assert {result.key.modality for result in again.results if result.key.features == "voxel"} == MODALITIES
    assert all(np.array_equal(r.predicted, r.truth) for r in again.results if r.key.features != "covariates")


def test_the_store_returns_its_rows_in_blocks(tmp_path):
    matrix = np.random.default_rng(0).random((300, 2500), np.float32)
    store = VoxelStore(tmp_path / "store", *matrix.shape)
    for row in reversed(range(300)):
        store.write(row, matrix[row])
    assert len(store.spans) == 3
    assert np.array_equal(np.hstack(list(store)), matrix)

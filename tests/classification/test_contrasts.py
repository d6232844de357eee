from dataclasses import replace

import numpy as np
import pytest

from bids_app.classification.contrasts import choose_contrasts, make_groupings
from bids_app.classification.regions import BRON_SETS, NOT_CEREBRAL_GREY, table_features
from bids_app.cohort.cohort import Cohort, Observation, Visit
from bids_app.errors import UsageError
from tests.classification.cohorts import make_cohort

COHORT = make_cohort({"CN": 5, "AD": 4, "FTD": 6})
ROWS = np.arange(15)


def groupings(*texts):
    return list(make_groupings({one: one.signs(COHORT, ROWS) for one in choose_contrasts(COHORT, texts, ())}))


def test_by_default_every_pair_shares_one_design_with_controls_as_negatives():
    (grouping,) = groupings()
    assert [contrast.name for contrast in grouping.pairs] == ["AD:FTD", "AD:CN", "FTD:CN"]
    assert np.array_equal(np.array(grouping.names)[grouping.classes], COHORT.groups)


def test_groups_are_pooled_and_found_in_any_case():
    (grouping,) = groupings("ad+Ftd:cn")
    (contrast,) = grouping.pairs
    assert contrast.name == "AD+FTD:CN"
    assert np.array_equal(grouping.signs(contrast), np.where(COHORT.groups == "CN", -1, 1))


def test_a_group_may_have_a_plus_in_its_name():
    cohort = replace(COHORT, groups=np.where(COHORT.groups == "AD", "A+", COHORT.groups))
    assert choose_contrasts(cohort, ["a+:CN"], ())[0].positive == ("A+",)


@pytest.mark.parametrize(
    ("contrast", "conversion", "message"),
    [
        (["AD"], [], "POSITIVE:NEGATIVE"),
        (["AD:PD"], [], "The groups are: AD, CN, FTD"),
        (["AD+CN:CN"], [], "both sides"),
        ([], ["CN:AD"], "FROM:TO:MONTHS"),
        ([], ["CN:AD:soon"], "FROM:TO:MONTHS"),
    ],
)
def test_a_wrong_option_is_explained(contrast, conversion, message):
    with pytest.raises(UsageError, match=message):
        choose_contrasts(COHORT, contrast, conversion)


@pytest.mark.parametrize(
    ("scanned", "later", "sign"),
    [
        (0, [(24, "AD")], 1),
        (0, [(36, "AD")], 1),
        (0, [(36, "MCI")], -1),
        (0, [(36, "MCI"), (48, "AD")], -1),
        (0, [(24, "MCI")], 0),
        (0, [(24, "MCI"), (48, "")], 0),
        (0, [(np.nan, "AD"), (40, "MCI")], 0),
        (12, [(40, "MCI")], 0),
        (12, [(44, "AD")], 1),
    ],
)
def test_conversion_counts_months_from_the_scan(scanned, later, sign):
    visits = {
        "sub-1": tuple(Visit("", months, group) for months, group in [(scanned, "MCI"), *later]),
        "sub-2": (Visit("", 0, "CN"), Visit("", 12, "AD")),
    }
    scans = (Observation("sub-1", months=scanned), Observation("sub-2", months=0))
    cohort = Cohort(scans, np.array(["MCI", "CN"]), "CN", {}, {}, visits=visits)
    conversion = choose_contrasts(cohort, (), ["mci:ad:36"])[-1]
    assert conversion.name == "MCI:AD:36"
    assert conversion.signs(cohort, np.arange(2)).tolist() == [sign, 0]
    assert conversion.unfollowed(cohort, np.arange(2)).tolist() == [sign == 0, False]


def test_the_sets_have_the_papers_sizes_and_the_coarse_ones_share_out_all_regions():
    table = COHORT.sources["morphoflow"]
    sizes = {"volumes10": 10, "hippocampus": 1, "region": 76, "selection": 34, "lobe": 10, "hemisphere": 2, "brain": 1}
    assert {name: table_features("morphoflow", name, table, ROWS).size for name in sizes} == sizes
    for name in ("lobe", "hemisphere", "brain"):
        assert sorted(member for members in BRON_SETS[name].values() for member in members) == sorted(
            BRON_SETS["region"]
        )


def test_merged_flow_is_weighted_by_the_volume_that_has_one():
    table = replace(COHORT.sources["morphoflow"], values=COHORT.sources["morphoflow"].values.copy())
    table.column("left_insula_cbf_pvc")[:] = np.nan
    regions = [name for name in BRON_SETS["region"] if name != "left_insula"]
    volumes, flows = (np.column_stack([table.column(name + end) for name in regions]) for end in ("", "_cbf_pvc"))
    channels = table_features("morphoflow", "brain", table, ROWS).channels
    assert next(channels["cbf"].blocks())[:, 0] == pytest.approx(np.average(flows, weights=volumes, axis=1))
    assert next(channels["gm"].blocks())[:, 0] == pytest.approx(
        (volumes.sum(axis=1) + table.column("left_insula")) / table.icv
    )


def test_an_atlas_loses_only_what_is_not_cerebral_grey_matter():
    others = ["left_cerebellum", "brain_stem", "corpus_callosum", "left_inf_lat_vent", "right_cerebral_white_matter"]
    assert all(NOT_CEREBRAL_GREY.search(name) for name in others)
    assert not any(NOT_CEREBRAL_GREY.search(name) for name in [*BRON_SETS["region"], "left_ventral_striatum"])

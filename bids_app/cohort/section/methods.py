"""The paragraph of the methods text on who took part, who was left out, and what measured them."""

from collections.abc import Iterator, Sequence

from bids_app import __version__
from bids_app.cohort.cohort import OWN, Cohort
from bids_app.cohort.section.demographics import Demographics, Stratum
from bids_app.cohort.section.words import NO_GROUP
from bids_app.derivatives.records import Record
from bids_app.figures.words import listed
from bids_app.modalities import MODALITIES

TOOLS = {"FreeSurfer": "Fischl, 2012", "FastSurfer": "Henschel et al., 2020"}


def cohort_methods(cohort: Cohort, people: Demographics, records: Sequence[Record]) -> str:
    """Describe the cohort. `records` are those of every scan that was considered, used or not."""
    return " ".join([*_numbers(cohort, people), *_quality(cohort, records), *_analysis(cohort, people)])


def tool_of(cohort: Cohort, source: str) -> str:
    """Name the program that made a source's measures, with the work to cite for it."""
    tool = str(cohort.sources[source].provenance.get("tool", ""))
    work = TOOLS.get(tool.partition(" ")[0])
    return f"{tool} ({work})" if work else OWN if source == OWN else "the supplied table"


def _numbers(cohort: Cohort, people: Demographics) -> Iterator[str]:
    groups = people.by_group()
    count, sites = sum(group.people for group in groups), {stratum.site for stratum in people.by_site()}
    who = f"{count} {'simulated ' * cohort.simulated}participant{'s' * (count != 1)}"
    where = f" at {len(sites)} sites" * bool(sites) + f", with {len(cohort)} scans" * (len(cohort) > count)
    if len(groups) == 1:
        yield f"The analysis included {who}{_described(groups[0])}{where}."
    else:
        named = (f"{one.people} {'with ' * (one.group == NO_GROUP)}{one.group}{_described(one)}" for one in groups)
        yield f"The analysis included {who}{where}: {listed(named)}."
    if absent := len({item.participant for item in cohort.excluded} - set(cohort.people.tolist())):
        yield f"A further {absent} {'was' if absent == 1 else 'were'} left out, for lack of a usable scan or record."


def _described(group: Stratum) -> str:
    facts = [f"mean age {group.ages.mean():.1f} years, SD {group.ages.std(ddof=1):.1f}"] if len(group.ages) > 1 else []
    if group.sexes and set(group.sexes) <= {"F", "M"}:
        facts.append(f"{group.sexes.count('F')} female")
    return f" ({'; '.join(facts)})" if facts else ""


def _quality(cohort: Cohort, records: Sequence[Record]) -> Iterator[str]:
    for modality in MODALITIES:
        if own := [record for record in records if record.suffix == modality.suffix]:
            failed = sum(record.status == "fail" for record in own)
            rejected = sum(one.status != "fail" and (one.datatype, one.stem) in cohort.rejected for one in own)
            warned = sum(modality.suffix in scan.warned for scan in cohort.scans)
            counts = {
                "failed automatic quality control and {} excluded": failed,
                "{} excluded by the investigators": rejected,
                "{} kept despite a warning": warned,
            }
            fates = [f"{n} {fate.format('was' if n == 1 else 'were')}" for fate, n in counts.items() if n]
            fates = fates if failed else ["none failed automatic quality control", *fates]
            yield f"Of {len(own)} {modality.title} scan{'s' * (len(own) != 1)}, {'; '.join(fates)}."


def _analysis(cohort: Cohort, people: Demographics) -> Iterator[str]:
    tools = listed(tool_of(cohort, source) for source in cohort.sources)
    made = "computed" if tools == OWN else f"taken from {tools},"
    yield f"Regional measures were {made} and analysed with morphoflow {__version__}."
    if tests := [one.test for one in people.characteristics if one.test]:
        yield f"The groups' characteristics were compared by {listed(tests)} tests."

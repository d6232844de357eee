"""`group.html`, and the figures that are saved beside it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from bids_app.classification.results import Classification
from bids_app.classification.section.group import contrast_sections
from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.demographics import Demographics
from bids_app.cohort.section.outliers import OUTLYING, QualityTable
from bids_app.derivatives.records import find_records
from bids_app.derivatives.staging import PAGE
from bids_app.figures.finished import Chart
from bids_app.io.files import write_bytes, write_text
from bids_app.modalities import MODALITIES
from bids_app.norms.scored import SourceNorms
from bids_app.norms.section.group import NormSection
from bids_app.report.citation import Paragraphs, imaging_methods, references, used_records
from bids_app.report.page import render

MOST_ROWS = 2500  # of one table, which keeps the page small; the TSV files have them all
MOST_TESTS = 400


def write_group_report(
    output_dir: Path,
    folder: Path,
    cohort: Cohort,
    norms: Mapping[str, SourceNorms],
    classification: Classification,
    *,
    group_methods: Paragraphs,
    sessions: Collection[str] = (),
    problems: Sequence[str] = (),
) -> None:
    """Write the figures into `folder`, and the page beside it.

    `sessions` are the selected labels, and `problems` tell of steps that failed.
    """
    people = {*cohort.people.tolist(), *(item.participant for item in cohort.excluded)}
    records = [
        record
        for record in find_records(output_dir)
        if f"sub-{record.participant}" in people and (not sessions or record.session in sessions)
    ]
    methods = imaging_methods(used_records(records, cohort)) | dict(group_methods)
    sources = [NormSection.of(source, cohort, scored) for source, scored in norms.items()]
    contrasts = contrast_sections(classification, cohort.groups)
    files = _file_names(chart for sections in (sources, contrasts) for section in sections for chart in section.charts)
    scans = {one.title: [record for record in records if record.suffix == one.suffix] for one in MODALITIES}
    page = render(
        "group.html",
        title="Group report",
        cohort=cohort,
        demographics=Demographics(cohort),
        quality={title: QualityTable.of(own) for title, own in scans.items() if own},
        outlying=OUTLYING,
        linked={path.stem for path in output_dir.glob("sub-*.html")},
        sources=sources,
        contrasts=contrasts,
        classification=classification,
        files=files,
        methods=methods,
        references=references(methods),
        problems=problems,
        most_rows=MOST_ROWS,
        most_tests=MOST_TESTS,
    )
    for chart, name in files.items():
        write_bytes(folder / "figures" / name, chart.content)
    write_text(folder.with_name(PAGE), page)


def _file_names(charts: Iterable[Chart]) -> dict[Chart, str]:
    """Name each chart's file. Groups whose names differ only in case or in punctuation still get a file each."""
    seen: Counter[str] = Counter()
    names = {}
    for chart in charts:
        seen[chart.name.lower()] += 1
        count = seen[chart.name.lower()]
        names[chart] = f"{chart.name}{f'.{count}' * (count > 1)}.{chart.extension}"
    return names

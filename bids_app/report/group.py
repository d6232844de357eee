"""`group.html`, and the figures that are saved beside it."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence

from bids_app.cohort.classification.results import Classification
from bids_app.cohort.cohort import Cohort
from bids_app.dataset.records import Record
from bids_app.report.contrast_section import contrast_sections
from bids_app.report.demographics import Demographics
from bids_app.report.methods import Paragraphs, references
from bids_app.report.norm_section import NormSection, Scored
from bids_app.report.outliers import OUTLYING, QualityTable
from bids_app.report.page import Chart, render

MOST_ROWS = 2500  # of one table, which keeps the page small; the TSV files have them all
MOST_TESTS = 400


def group_page(
    cohort: Cohort,
    norms: Mapping[str, Scored],
    classification: Classification,
    *,
    records: Sequence[Record],
    linked: Collection[str],
    methods: Paragraphs,
    problems: Sequence[str],
) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name. `linked` are the people, such as `sub-01`, who have a report."""
    sources = [NormSection.of(source, cohort, scored) for source, scored in norms.items()]
    contrasts = contrast_sections(classification, cohort.groups)
    files = _file_names(chart for sections in (sources, contrasts) for section in sections for chart in section.charts)
    kinds = {"T1w": "anat", "ASL": "perf"}
    scans = {title: [record for record in records if record.datatype == kind] for title, kind in kinds.items()}
    page = render(
        "group.html",
        title="Group report",
        cohort=cohort,
        demographics=Demographics(cohort),
        quality={title: QualityTable.of(own) for title, own in scans.items() if own},
        outlying=OUTLYING,
        linked=linked,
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
    return page, {name: chart.content for chart, name in files.items()}


def _file_names(charts: Iterable[Chart]) -> dict[Chart, str]:
    """Groups whose names differ only in case or in punctuation still get a file each."""
    seen: Counter[str] = Counter()
    names = {}
    for chart in charts:
        seen[chart.name.lower()] += 1
        count = seen[chart.name.lower()]
        names[chart] = f"{chart.name}{f'.{count}' * (count > 1)}.{chart.extension}"
    return names

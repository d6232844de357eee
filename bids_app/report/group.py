"""`group.html`, and the figures that are saved beside it."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from bids_app.change.section.group import trajectory_charts
from bids_app.classification.section.group import contrast_sections
from bids_app.cohort.section.outliers import OUTLYING
from bids_app.cohort.section.quality import quality_tables, used_records
from bids_app.derivatives.staging import PAGE
from bids_app.figures.finished import Chart
from bids_app.io.files import write_bytes, write_text
from bids_app.norms.section.group import NormSection
from bids_app.report.citation import Paragraphs, all_methods, references
from bids_app.report.page import render
from bids_app.report.quality import quality_page
from bids_app.report.results import QUALITY_PAGE, GroupResults
from bids_app.running.resources import Limits
from bids_app.statistics.section import words as statistics_words
from bids_app.statistics.section.group import term_sections

MOST_ROWS = 2500  # of one table, which keeps the page small; the TSV files have them all
MOST_TESTS = 400


def write_group_report(
    output_dir: Path, folder: Path, found: GroupResults, group_methods: Paragraphs, limits: Limits
) -> None:
    """Write the figures and the page of every scan into `folder`, and the group's page beside it."""
    cohort, classification, quality = found.cohort, found.classification, quality_tables(found.records)
    methods = all_methods(used_records(found.records, cohort), group_methods)
    terms = list(term_sections(found.statistics))
    sources = [NormSection.of(source, cohort, scored) for source, scored in found.norms.items()]
    contrasts = contrast_sections(classification, cohort)
    trajectories = trajectory_charts(cohort, found.rates)
    drawn = [chart for sections in (terms, sources, contrasts) for one in sections for chart in one.charts]
    files = _file_names([*drawn, *trajectories])
    linked = {path.stem for path in output_dir.glob("sub-*.html")}
    if quality:
        write_text(folder / QUALITY_PAGE, quality_page(quality, cohort, linked, output_dir / ".cache", limits))
    page = render(
        "group.html",
        title="Group report",
        cohort=cohort,
        demographics=found.demographics,
        quality=quality,
        outlying=OUTLYING,
        linked=linked,
        terms=terms,
        trajectories=trajectories,
        statistics_words=statistics_words,
        sources=sources,
        contrasts=contrasts,
        classification=classification,
        files=files,
        methods=methods,
        references=references(methods),
        problems=found.problems,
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

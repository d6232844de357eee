"""`group/quality.html`: a small picture of every scan, the worst first, to be ticked for `--exclude`."""

import base64
import hashlib
from collections.abc import Collection, Mapping
from pathlib import Path

from markupsafe import Markup

from bids_app.cohort.cohort import Cohort
from bids_app.cohort.section.outliers import OUTLYING, QualityTable
from bids_app.cohort.section.thumbnails import LEGEND, thumbnails
from bids_app.report.page import PAGES, render
from bids_app.running.resources import Limits


def quality_page(
    tables: Mapping[str, QualityTable], cohort: Cohort, linked: Collection[str], cache: Path, limits: Limits
) -> str:
    """Render the page, on which the scans that `--exclude` named are ticked already. `linked` people have a report."""
    records = [row.record for table in tables.values() for row in table.rows]
    rejected = {one: cohort.rejected[key] for one in records if (key := (one.datatype, one.stem)) in cohort.rejected}
    script = (PAGES / "quality.js").read_text(encoding="utf-8")
    return render(
        "quality.html",
        title="Every scan",
        tables=tables,
        pictures=thumbnails(records, cache / "thumbnails", limits),
        legend=LEGEND,
        rejected=rejected,
        linked=linked,
        outlying=OUTLYING,
        script=Markup(script),
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )

"""The paragraph on change in the methods text."""

from collections.abc import Sequence

from bids_app.derivatives.records import Record

PARAGRAPH = (
    "Change of volume was measured directly between each T1-weighted scan and the one before it, and between the last "
    "and the first. The two scans were resampled once into the space halfway between them, and their differences in "
    "bias, contrast and sharpness were removed. One deformation, symmetric in the two scans, was integrated over each "
    "structure. The difference in intensity that remained was integrated over the edge of grey matter and CSF, as in "
    "the boundary shift integral (Freeborough and Fox, 1997), and added to the change of the cortex, cerebellar grey "
    "matter, hippocampi and amygdalae, and with the opposite sign to that of any adjoining ventricle. Maps of change "
    "show the deformation alone. Where both scans held the skull, its scale corrected the scanner's drift. Other "
    "measures were compared by each visit's own value."
)


def change_methods(records: Sequence[Record]) -> dict[str, str]:
    """Return the paragraph under its heading, if change was measured for anyone who has one of these results."""
    people = {record.prefix.parents[2] for record in records if record.session}
    return {"Change between visits": PARAGRAPH} if any(any(p.glob("anat/*_change.tsv")) for p in people) else {}

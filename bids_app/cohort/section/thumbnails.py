"""One small picture of each scan. It is drawn once, and kept until the scan's results change."""

import hashlib
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import Image

from bids_app import __version__
from bids_app.anatomy.section import backdrop
from bids_app.dataset.scan import derivative
from bids_app.derivatives.records import QC_FILE, Record
from bids_app.errors import MorphoflowError
from bids_app.figures import colours
from bids_app.figures.backdrop import Backdrop, Layout
from bids_app.figures.slices import AXIAL, CORONAL, SAGITTAL
from bids_app.io.files import write_bytes
from bids_app.modalities import T1W, modality_of
from bids_app.running.resources import Limits
from bids_app.running.tasks import Workers
from bids_app.templates.structures import both_sides, labels_of

WIDTH, JPEG_QUALITY = 540, 60  # about 20 kB a scan
PLANES: Layout = [{AXIAL: (16,), CORONAL: (-20,), SAGITTAL: (-27,)}]
LEGEND = {"Intracranial cavity": colours.ORANGE, "Ventricles": colours.SKY, "Hippocampus": colours.YELLOW}
FEW_PEOPLE = 30  # are drawn sooner than workers start
DRAWING_MB = 600


def thumbnails(records: Sequence[Record], folder: Path, limits: Limits) -> dict[Record, bytes]:
    """Return a JPEG of each scan whose images can be read. They are kept in `folder`."""
    paths = {
        record: folder / f"{record.stem}_{record.suffix}_{_digest(record)}.jpg" for record in records if record.complete
    }
    t1ws = {record.stem: record.prefix for record in records if record.suffix == T1W.suffix}
    waiting: dict[Path | None, dict[Record, Path]] = {}
    for record, path in paths.items():
        stem = record.stem if record.suffix == T1W.suffix else record.qc.get(T1W.suffix)
        if not path.exists() and (stem is None or stem in t1ws):
            waiting.setdefault(t1ws.get(stem or ""), {})[record] = path
    if waiting:
        with Workers(limits if len(waiting) > FEW_PEOPLE else Limits(1, limits.mem_mb)) as workers:
            list(workers.map(_draw, list(waiting.items()), "Drawing the scans", DRAWING_MB))
    return {record: path.read_bytes() for record, path in paths.items() if path.exists()}


def _digest(record: Record) -> str:
    written = derivative(record.prefix, QC_FILE).stat().st_mtime_ns
    return hashlib.sha256(json.dumps([__version__, written, record.qc]).encode()).hexdigest()[:12]


def _draw(task: tuple[Path | None, dict[Record, Path]]) -> None:
    """Draw the scans that lie on one T1w scan's anatomy, or on the template's."""
    prefix, paths = task
    with suppress(MorphoflowError):  # images may have been dropped to save space, and the page says that it lacks them
        head = backdrop(prefix) if prefix else Backdrop.of_template()
        for record, path in paths.items():
            own = record.suffix == T1W.suffix
            jpeg = _anatomy(head) if own else modality_of(record).section.pictures(record, head, WIDTH)[0].jpeg
            for earlier in path.parent.glob(f"{record.stem}_{record.suffix}_*.jpg"):
                earlier.unlink()
            write_bytes(path, _compact(jpeg))


def _compact(jpeg: bytes) -> bytes:
    file = io.BytesIO()
    Image.open(io.BytesIO(jpeg)).save(file, "JPEG", quality=JPEG_QUALITY, subsampling=0, optimize=True)
    return file.getvalue()


def _anatomy(head: Backdrop) -> bytes:
    montage = head.montage(PLANES, WIDTH)
    canvas, labels = head.canvas(montage), montage.sample(head.labels, order=0)
    masks = head.icv_mask(montage), np.isin(labels, labels_of("ventricle")), np.isin(labels, both_sides("hippocampus"))
    for mask, colour in zip(masks, LEGEND.values(), strict=True):
        canvas.outline(mask, colour, head.smoothing_mm)
    return canvas.jpeg()

"""DICOM series as a scanner exports them, written from a volume."""

import numpy as np
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.uid import ExplicitVRLittleEndian, MRImageStorage, generate_uid

PRIVATE = {"PatientName": "Quimby^Rosalind", "PatientID": "H4471902", "PatientBirthDate": "19510314"}
MPRAGE = {
    "SeriesDescription": "t1_mprage_sag",
    "ImageType": ["ORIGINAL", "PRIMARY", "M", "ND"],
    "MRAcquisitionType": "3D",
    "ScanningSequence": ["GR", "IR"],
    "EchoTime": 2.98,
    "RepetitionTime": 2300,
    "InversionTime": 900,
    "FlipAngle": 9,
}
EXAM = {
    "Modality": "MR",
    "Manufacturer": "SIEMENS",
    "MagneticFieldStrength": 3,
    "PatientSex": "F",
    "PatientPosition": "HFS",
    "StudyDate": "20240229",
    "StudyTime": "100000",
    "ImageComments": "Quimby, memory clinic",
}


def write_series(folder, volume, number=5, **tags):
    """One file for each slice along the third axis. DICOM's patient coordinates are LPS."""
    folder.mkdir(parents=True, exist_ok=True)
    affine, spacing = np.diag([-1, -1, 1, 1]) @ volume.affine, volume.grid.spacing
    pixels = np.rint(np.maximum(volume.data, 0) * (4000 / volume.data.max())).astype("<u2")
    tags = {**EXAM, **PRIVATE, **MPRAGE, "SeriesTime": f"10{number:02}00", **tags}
    tags |= {
        "SeriesInstanceUID": generate_uid(),
        "StudyInstanceUID": "1.2.3." + tags["StudyDate"],
        "SeriesNumber": number,
    }
    for index in range(pixels.shape[2]):
        image = Dataset()
        image.update(tags)
        image.file_meta = FileMetaDataset()
        image.file_meta.TransferSyntaxUID = ExplicitVRLittleEndian
        image.SOPClassUID, image.SOPInstanceUID, image.InstanceNumber = MRImageStorage, generate_uid(), index + 1
        image.ImageOrientationPatient = (affine[:3, :2] / spacing[:2]).T.ravel().round(6).tolist()
        image.ImagePositionPatient = (affine @ [0, 0, index, 1])[:3].round(4).tolist()
        image.PixelSpacing, image.SliceThickness = spacing[1::-1].round(6).tolist(), round(spacing[2], 6)
        image.set_pixel_data(
            np.ascontiguousarray(pixels[:, :, index].T), "MONOCHROME2", 16, generate_instance_uid=False
        )
        image.save_as(folder / f"{number}-{index:04}", enforce_file_format=True)
    return folder

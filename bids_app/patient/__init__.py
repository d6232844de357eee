"""`morphoflow-patient`: from one person's DICOM folders or NIfTI files to their report."""

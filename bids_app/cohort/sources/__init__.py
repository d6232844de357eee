"""The sources of measures: our own results, FreeSurfer, and any table."""

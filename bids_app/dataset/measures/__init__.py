"""Each source of measures: our own results, FreeSurfer, and any table."""

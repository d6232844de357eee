"""The `anat/` outputs of a T1w scan."""

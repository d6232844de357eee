"""The statistics as a step of the group level."""

"""Charts, slices and colours that any section of a report can use."""

"""The parts of the classification step: reading features, fitting, and applying what was saved."""

"""The participant level, which measures each scan and reports on each person."""

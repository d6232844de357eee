"""Cohorts with known atrophy and blood flow."""

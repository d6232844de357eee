"""The steps of a run: one person's change, and a cohort's rates."""

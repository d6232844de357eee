"""Normative models say what each measure should be in a healthy person (Schmitter 2015, section 5.2)."""

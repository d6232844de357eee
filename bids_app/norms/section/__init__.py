"""What the reports show of the norms."""

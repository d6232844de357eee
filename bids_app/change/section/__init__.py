"""What the reports show of change."""

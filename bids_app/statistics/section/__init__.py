"""What the group report shows of the statistics."""

"""What the group report shows of the people and of the quality of their scans."""

"""The raw BIDS dataset: which scans it holds, their sidecars and their times."""

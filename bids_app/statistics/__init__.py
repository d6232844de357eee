"""Group statistics: where groups differ, and what goes with a score, by region and by voxel."""

"""What all outputs share: records of results, tables of regions, transforms, the cache and model files."""

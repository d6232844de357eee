"""The steps of both levels: each joins files and settings to the science."""

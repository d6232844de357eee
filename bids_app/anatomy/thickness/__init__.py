"""Cortical thickness, from intensity profiles across the cortex. docs/thickness.md gives the method and its limits."""

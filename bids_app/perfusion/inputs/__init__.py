"""The files of an ASL scan, read and checked."""

"""Files, images, tables and numbers, read and written safely."""

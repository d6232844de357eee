"""The built-in template and its structures."""

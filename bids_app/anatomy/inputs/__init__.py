"""The atlases and templates that a user can add to the built-in one."""

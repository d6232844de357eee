"""From an ASL series to blood flow."""

"""The tables of people and sessions, as users keep them."""

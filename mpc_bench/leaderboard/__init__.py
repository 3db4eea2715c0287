"""Entries, their checks and verification, and the page. Nothing here runs code that an entry names."""

"""Entries, their checks, and the page. Nothing here runs code that an entry names."""

"""Completing a user's own scan: its files, its photo, and the way into a model's frame and back."""

"""Scoring a model, or a file of its predictions, on the samples of a task."""

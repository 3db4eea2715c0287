"""Training, evaluation, and the runs and results that they store."""

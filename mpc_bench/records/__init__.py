"""Settings, runs and results as stored documents, and what follows from them alone. Nothing here imports torch."""

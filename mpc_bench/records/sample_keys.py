"""The names of samples in files of inputs and predictions."""

import hashlib


def sample_key(benchmark_key: str, task: str, object_id: str, view: int) -> str:
    """It shows a model neither id nor category, and fits no other dataset or task."""
    return hashlib.sha256(f"{benchmark_key}/{task}/{object_id}/{view}".encode()).hexdigest()[:16]

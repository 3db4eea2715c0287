"""The words that the pages use, each explained in a line."""

from mpc_bench.protocol.datasets import ScoringRules
from mpc_bench.records.datasets import DatasetInfo

_SCORES = {
    "cd_l2": "L2 Chamfer distance × {scale}: the mean squared distance from each predicted point to the nearest "
    "ground-truth point, plus the same the other way. Lower is better.",
    "cd_l1": "L1 Chamfer distance × {scale}: the mean distance from each predicted point to the nearest "
    "ground-truth point, averaged with the same the other way. Lower is better.",
    "fscore": "F-score: the harmonic mean of precision and recall, where a point counts if it lies within "
    "{radius:.3g} of the other cloud (a squared distance of {threshold:g}). Higher is better, up to 1.",
    "cd_s": "CD-L2 at the simple level, where 25% of the object is removed.",
    "cd_m": "CD-L2 at the moderate level, where 50% of the object is removed.",
    "cd_h": "CD-L2 at the hard level, where 75% of the object is removed.",
    "fidelity": "The mean squared distance from each input point to the nearest predicted one, × {scale}. It is 0 for "
    "any model that keeps its input.",
    "mmd": "Minimal matching distance: the least CD-L2 from the prediction to any of PCN's cars, × {scale}. "
    "Lower is better.",
}
_WITHOUT_IMAGES = {
    "supervised": "Complete a partial cloud, for new objects of the categories trained on.",
    "zeroshot": "Complete a partial cloud. The unseen categories are kept out of training.",
}
TASKS = {
    "supervised": "Complete a partial cloud, given one image, for new objects of the categories trained on.",
    "denoise": "Complete a partial cloud that has Gaussian noise, given one image.",
    "zeroshot": "Complete a partial cloud, given one image. The unseen categories are kept out of training.",
}
BASELINES = {
    "input": "The partial cloud itself, with nothing completed.",
    "mirror": "The partial cloud with its reflection through the origin: the score to beat to show any learning.",
    "retrieval": "The cloud of the most similar training image, merged with the partial one.",
}
NUMBERS = {
    "Bold": "The best score in its column. Scores that are equal after rounding are tied.",
    "±": "The standard deviation over seeds.",
}


def scores(*datasets: ScoringRules) -> dict[str, str]:
    """By heading, for the scores that the datasets' tables show."""
    lines: dict[str, str] = {}
    for rules in datasets:
        numbers = {"scale": rules.scale, "radius": rules.fscore_threshold**0.5, "threshold": rules.fscore_threshold}
        for metric, heading in rules.headings.items():
            lines.setdefault(heading, _SCORES[metric].format(**numbers))
    return lines


def task(name: str, dataset: DatasetInfo | None) -> str:
    return TASKS[name] if dataset is None or dataset.has_images else _WITHOUT_IMAGES.get(name, TASKS[name])

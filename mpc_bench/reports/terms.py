"""The words that the pages use, each explained in a line."""

SCORES = {
    "CD": "Chamfer distance × 1000: the mean squared distance from each predicted point to the nearest true one, plus "
    "the same the other way. Lower is better.",
    "FS": "F-score: the harmonic mean of the shares of predicted and of true points that lie within 0.0316 of the "
    "other cloud, a squared distance of 0.001. Higher is better, up to 1.",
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
    "Bold": "The best score in its column. Scores that print alike tie.",
    "±": "The standard deviation over seeds.",
}

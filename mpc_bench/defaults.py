"""The defaults that the commands and the Python functions share. Nothing is imported here, so help stays instant."""

MODEL = "duinnet"
TASK = "supervised"
PRESET = "paper"
CHECKPOINT_MINUTES = 5.0

SPLIT = "test"
BATCH_SIZE = 32  # in scoring
SEED = 0

BENCHMARK_FOLDER = "benchmark"
TABLE_LABEL = "tab:scores"
FIGURE_ROWS = 6
FIGURE_CAMERA = 35.0, 20.0  # the azimuth and the elevation
INSET_ZOOM = 4.0
ROBUSTNESS_FOLDER = "robustness"
ROBUSTNESS_SAMPLES = 2000

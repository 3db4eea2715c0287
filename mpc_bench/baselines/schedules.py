"""The training settings that the presets share."""

PRESETS = ("paper", "small")

# The DuInNet paper trains every network on ModelNet-MPC like this.
BENCHMARK_SCHEDULE = {
    "batch_size": 128,
    "epochs": 120,
    "learning_rate": 1e-4,
    "decay": 0.1,
    "decay_at": (25 / 120, 75 / 120),
}
# Short, with a high rate that warms up and drops twice. The same for every network, so that they can be compared.
SMALL_SCHEDULE = {
    "batch_size": 16,
    "steps": 2500,
    "learning_rate": 2e-3,
    "warmup": 0.03,
    "decay": 0.3,
    "decay_at": (0.7, 0.9),
}

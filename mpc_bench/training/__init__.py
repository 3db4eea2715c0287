"""Training. Start with `loop`, which reads from top to bottom and knows no network by name."""

"""The process that torch runs in: its device and peers, its generators, its precision, and signals to stop."""

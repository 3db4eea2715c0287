"""The process that torch runs in: its device and the other processes, its generators, its precision, and signals to stop."""

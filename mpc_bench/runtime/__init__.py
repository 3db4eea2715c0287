"""The process that torch runs in: its device, the other processes, generators, precision, and signals to stop."""

"""One function for each thing that users do. The Python API and the commands both call these."""

"""The folder layout and list files of the DuInNet authors' ModelNet-MPC, in and out."""

"""From a folder or zip of meshes to a dataset."""

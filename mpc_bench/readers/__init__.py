"""Point clouds and photos from the files that people have."""

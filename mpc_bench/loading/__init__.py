"""From what a user names, or passes from Python, to a `Model` that can be trained and scored."""

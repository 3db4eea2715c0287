"""From what a user names to a network that can be called, and the checks that it is what it claims to be."""

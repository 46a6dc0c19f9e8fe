"""Forks, descriptors and threads, in forms that are safe inside somebody else's process."""

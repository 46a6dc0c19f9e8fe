"""Where spans and metrics go. Nothing here is public."""

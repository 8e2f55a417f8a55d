"""A call and its results."""

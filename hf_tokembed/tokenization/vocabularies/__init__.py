"""Training, merging and checking vocabularies."""

"""Torch layers and functions that know nothing of text."""

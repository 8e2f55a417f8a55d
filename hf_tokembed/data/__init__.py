"""Adapters for datasets, Arrow and Ray."""

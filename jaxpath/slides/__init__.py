"""Whole slides: reading, tissue, annotations."""

"""Reads labels, matches them to images, and writes label CSVs."""

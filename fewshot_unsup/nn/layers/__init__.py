"""Layers that backbones and recipes are assembled from."""

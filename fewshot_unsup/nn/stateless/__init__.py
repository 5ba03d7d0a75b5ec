"""Functional calls of a backbone with separate weights for each task."""

"""Attentional feature selection."""

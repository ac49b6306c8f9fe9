"""Plots of a result, in matplotlib."""

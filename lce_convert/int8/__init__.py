"""Activations in int8."""

"""Weights and activations in int8."""

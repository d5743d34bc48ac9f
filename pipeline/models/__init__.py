"""Architectures, and the Flax networks that they describe."""

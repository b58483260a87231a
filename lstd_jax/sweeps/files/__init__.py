"""Sweeps that are described by a TOML file, and need no code."""

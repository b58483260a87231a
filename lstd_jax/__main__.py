"""`python -m lstd_jax` is the `lstd-jax` command."""

from lstd_jax.cli import main

main()

"""Policy evaluation, one algorithm to a file. The learners are exported from `lstd_jax`."""

"""The loops behind `cov_func`."""

"""Run a source for verification: as it is, site by site, or with its last bits perturbed."""

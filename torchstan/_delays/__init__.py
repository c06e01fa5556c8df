"""Primary censoring of a delay that has no kernel, by quadrature of its ``log_prob``."""

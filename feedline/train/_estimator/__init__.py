"""BigDL Orca's estimator, as a front on the executor and the one training loop."""

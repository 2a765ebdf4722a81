"""Pure scheduling: `apply` folds a run's records into state, and `decide` says what comes next."""

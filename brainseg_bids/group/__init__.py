"""A study: its scans, covariates, outliers, ratings and tables."""

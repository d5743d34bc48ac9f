"""From stored models to scores, thresholds and results."""

"""Arrays in, findings out: one level of bias detection to a file."""

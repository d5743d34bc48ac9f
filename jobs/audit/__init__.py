"""The audit of one model, and the table of its predictions."""

"""Parquet shards of models, and SQL over them."""

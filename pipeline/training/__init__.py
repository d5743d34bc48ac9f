"""Training many small networks at once. Start with step.py."""

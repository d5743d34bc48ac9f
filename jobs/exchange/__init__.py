"""Models out of the store as files for other tools, and other people's models into it."""

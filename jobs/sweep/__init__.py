"""The sweep file, and the models that it asks for."""

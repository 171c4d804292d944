"""The zoo's version, below everything that shows or records it."""

__version__ = "0.3.0"

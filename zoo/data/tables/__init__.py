"""Tables, from cells to features."""

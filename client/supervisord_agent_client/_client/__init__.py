"""The calls of `Client` and `AsyncClient`."""

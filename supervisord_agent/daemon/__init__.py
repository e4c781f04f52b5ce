"""The daemon's event loop and what runs on it. Begin with `serve.py`."""

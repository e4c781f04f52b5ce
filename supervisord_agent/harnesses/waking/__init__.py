"""Telling a model of its jobs after its turn has ended."""

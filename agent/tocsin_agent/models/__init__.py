"""Checking, loading and running model files."""

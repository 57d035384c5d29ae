"""Durable, content-addressed storage for images and files."""

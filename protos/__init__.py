"""The contracts and their descriptor set, shipped as package data."""

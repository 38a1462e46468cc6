"""Losses and errors that tasks share."""

"""Dagster's assets, checks, jobs and sensors. They schedule and show, and decide nothing about the data."""

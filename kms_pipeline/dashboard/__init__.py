"""The web pages. One page and its script draw all views from JSON, which is served or embedded."""

from kms_pipeline.dashboard.app import create_app
from kms_pipeline.dashboard.page import offline_report

__all__ = ["create_app", "offline_report"]

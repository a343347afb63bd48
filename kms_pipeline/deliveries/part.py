from kms_pipeline.warehouse.pins import Part

__all__ = ["Part"]

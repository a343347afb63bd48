# For plain `dagster dev`: the project in KMS_PROJECT, else the example in kms-demo/.
load_from:
  - python_module:
      module_name: kms_pipeline.definitions
      location_name: kms

load_from:
  - python_module:
      module_name: tracegrad_pipeline.definitions
      location_name: tracegrad

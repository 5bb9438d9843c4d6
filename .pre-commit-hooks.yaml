- id: tracegrad-check
  name: tracegrad check
  description: Refuse a prompt whose exact text has not been verified.
  entry: tracegrad check
  language: python
  files: (^|/)prompt\.md$
  require_serial: true

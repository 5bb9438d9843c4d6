from tracegrad_pipeline.cli.main import main

main()

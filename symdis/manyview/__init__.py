"""Many-view clustering. `pipeline.run_pipeline` shows the stages in order."""

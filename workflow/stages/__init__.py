"""The stages of a run, and the pipeline that connects them."""

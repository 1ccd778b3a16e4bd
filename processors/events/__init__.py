"""A format-independent view of NanoAOD and Delphes events."""

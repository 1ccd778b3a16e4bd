"""The coffea processors: input formats, objects, selections, weights, truth, histograms and tables."""

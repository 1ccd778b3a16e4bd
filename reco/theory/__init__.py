"""The dependence of rates on the top-Higgs coupling: couplings, morphing and matrix elements."""

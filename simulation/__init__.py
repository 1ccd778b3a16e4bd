"""The event generation chain: MadGraph5_aMC@NLO, MadSpin, Pythia 8 and Delphes."""

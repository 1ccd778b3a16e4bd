"""Neutrino solving and jet assignment in events with two leptonic top decays."""

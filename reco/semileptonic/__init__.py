"""Neutrino solving and jet assignment in events with one leptonic top decay."""

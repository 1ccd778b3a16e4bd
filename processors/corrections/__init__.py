"""Corrections from correctionlib files, and their systematic variations."""

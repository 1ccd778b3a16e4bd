"""Run on CMS's Open Data: list the portal's files, download the corrections, and find the luminosity."""

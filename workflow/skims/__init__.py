"""Write skims, check an analysis against them, and restore their cutflows."""

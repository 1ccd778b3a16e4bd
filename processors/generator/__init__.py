"""Read tops, Higgs bosons and their decay products from the generator record."""

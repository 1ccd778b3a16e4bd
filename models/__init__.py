"""Network definitions.

The attribute names of submodules, parameters and persistent buffers are the state-dict keys of saved models, so
renaming one needs a migration. The order in which they are created fixes the initial weights for a given seed.
"""

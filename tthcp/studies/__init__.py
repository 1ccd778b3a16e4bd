"""The studies of `tthcp reproduce`, which repeat the figures of arXiv:2405.16499 and arXiv:2308.00027.

`catalog` lists and runs them. Each is a function from a `StudyContext` to a `StudyResult`.
"""

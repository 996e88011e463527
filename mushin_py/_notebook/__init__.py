"""`%load_ext mushin_py`. Only IPython loads this package."""

"""Writing packs. data/sources/pack.py reads them."""

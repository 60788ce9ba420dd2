"""What runs a model for the engine. `base.py` is the seam, and each other module or package implements it."""

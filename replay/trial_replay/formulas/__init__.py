"""Formulas over arms: reading one, working out its value, and bounding it. None is run as code."""

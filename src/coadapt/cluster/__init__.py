"""Episodes and updates on a Ray cluster. Importing this package, or its settings, does not import Ray."""

"""A seeded generator of valid programs, with the results that NumPy expects of them."""

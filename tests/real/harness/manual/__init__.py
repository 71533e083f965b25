"""What runs the examples of the manual."""

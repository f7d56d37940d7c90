"""The files that users bring, and those that they get back."""

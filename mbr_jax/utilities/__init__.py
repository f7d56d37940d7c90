"""The utilities u(hypothesis, reference), one to a file."""

"""Bridges to seqio and t5x. Nothing else imports TensorFlow."""

"""Perturbed sentences and their labels: the pre-training data of BLEURT (Sellam et al., 2020, section 4)."""

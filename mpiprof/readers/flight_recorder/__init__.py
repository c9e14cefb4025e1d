"""Read the dumps of PyTorch's flight recorder, as pickles or as JSON."""

"""Recognise what the ranks of a training job do, from the marks that PyTorch leaves in any trace."""

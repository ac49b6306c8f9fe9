"""Readers of input files, and the gene-chunked store."""

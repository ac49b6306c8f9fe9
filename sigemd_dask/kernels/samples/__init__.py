"""The test between samples."""

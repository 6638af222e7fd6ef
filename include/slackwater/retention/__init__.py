"""Deletes the rows, of every feature, that the policy no longer keeps."""

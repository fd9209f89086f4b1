"""What a conversion did, and where each byte of a file goes."""

"""Balancing algorithms that need heavy libraries, and are imported only when they run."""

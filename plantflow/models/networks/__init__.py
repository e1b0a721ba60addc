"""Network training with torch. These modules are imported only when a network is trained."""

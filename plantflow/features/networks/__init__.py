"""Running pretrained networks with torch. Modules here are imported only when they are needed."""

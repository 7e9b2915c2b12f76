"""Rich renderables, shared by headless output and the screens."""

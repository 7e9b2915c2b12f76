"""The Store on a file system."""

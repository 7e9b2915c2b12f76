"""Reading files as people save them, and writing files for their tools."""

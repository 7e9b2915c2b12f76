"""The I/O engines: they own a rank's I/O threads, buffers and queue depth."""

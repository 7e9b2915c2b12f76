APP_NAME = "storagebench-tui"
__version__ = "0.1.0"

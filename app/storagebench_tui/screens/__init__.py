"""A module for each screen of the app, and its dialogs."""

"""Plays the storage tier of an I/O trace against a real target, or hands it to fio."""

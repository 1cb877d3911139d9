"""Modules as their authors would write them. None but `subclass` knows of regsearch."""

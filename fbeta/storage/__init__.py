"""Models as files and as pickles."""

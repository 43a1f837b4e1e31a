"""The version number, where the build can read it without importing anything."""

VERSION = "1.0.0"

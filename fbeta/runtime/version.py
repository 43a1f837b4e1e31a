"""The version number, where the build can read it without importing anything."""

VERSION = "3.0.0"

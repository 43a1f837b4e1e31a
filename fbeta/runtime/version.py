"""The version number, where the build can read it without importing anything."""

VERSION = "2.1.0"

"""The version number, where the build can read it without importing anything."""

VERSION = "4.0.0.dev0"

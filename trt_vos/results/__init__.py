"""The result folder: its files, its record, and how it is read, written and migrated."""

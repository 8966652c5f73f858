"""The writers of videos, pictures and data sets, with a file for each format."""

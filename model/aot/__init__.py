"""The AOT family: AOT, DeAOT and pyramid AOT."""

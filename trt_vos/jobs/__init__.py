"""The work behind the commands that write folders: building, tracking a clip, and batches."""

"""The studio and the stream server: HTTP and WebSocket, on FastAPI."""

"""The studio and the stream server: HTTP and WebSocket, on FastAPI."""

TOKEN_VARIABLE = "TRT_VOS_TOKEN"
STREAM_PORT = 8000

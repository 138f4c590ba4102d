"""The dashboard and the HTTP API. Modules that import FastAPI load only in the server process."""

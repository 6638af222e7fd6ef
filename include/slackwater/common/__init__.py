"""Time, files, text, HTTP, settings and tracing. Nothing here is particular to Slackwater."""
